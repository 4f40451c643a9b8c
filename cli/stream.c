/* Cuts a recording into windows, and passes state from each to the next. */
#include "stream.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "inputs.h"
#include "sound.h"
#include "text.h"
#include "values.h"

enum { SPEECH_RATE = 16000, HOP_MS = 32 };

typedef struct stream {
  const char *path;
  recording *recording;
  int rate;
  ulna_tensor *inputs, *sound;
  float *window;
  size_t size, hop, start;
  bool has_ended;
  ulna_tensor **fed; /* for each output, the input that it is the state of; or NULL */
} stream;

/* ---- The rate ---- */

static bool is_rate_input(const ulna_port *port) {
  const char *name = port_name(port);
  return !strcmp(name, "sr") || !strcmp(name, "sample_rate") || !strcmp(name, "sampling_rate");
}

static int stated_rate(const session *s) {
  const char *text = session_metadata(s, "sample_rate");
  if (!text) text = session_metadata(s, "sampling_rate");
  long rate = text ? strtol(text, NULL, 10) : 0;
  return rate > 0 && rate <= INT_MAX ? (int)rate : 0;
}

static bool takes_rate(const session *s) {
  for (size_t i = 0; i < s->signature->input_count; i++)
    if (is_rate_input(&s->signature->inputs[i])) return true;
  return false;
}

/* Gives the reason for the choice. */
static const char *choose_rate(const options *o, const session *s, int own, int *rate) {
  if ((*rate = o->rate)) return "as given";
  if ((*rate = stated_rate(s))) return "from the model's metadata";
  *rate = takes_rate(s) ? SPEECH_RATE : own;
  return "a guess; --rate chooses another";
}

/* ---- Windows ---- */

/* The one axis that is longer than 1, or else the last open one; -1 if there is none. */
static int time_axis(const ulna_shape *shape) {
  int open = -1, longer = -1;
  for (int i = 0; i < shape->rank; i++) {
    if (shape->dims[i] > 1 && longer >= 0) return -1;
    if (shape->dims[i] > 1) longer = i;
    if (shape->dims[i] == ULNA_OPEN) open = i;
  }
  return longer < 0 ? open : open > longer ? -1 : longer;
}

static ulna_status store_window(const stream *st) {
  const ulna_tensor *t = st->sound;
  if (!type_is_whole(t->type) || t->quantization.count)
    return ulna_tensor_quantize(t, st->window, st->size);
  for (size_t i = 0; i < st->size; i++)
    store_whole(t, i, whole_of(fminf(fmaxf(rintf(st->window[i] * 0x1p15F), INT16_MIN), INT16_MAX)));
  return NULL;
}

/* Fills the window from `first` on, with silence after the recording's end. */
static ulna_status fill_window(stream *st, size_t first, size_t *got) {
  TRY(recording_read(st->recording, st->window + first, st->size - first, got));
  memset(st->window + first + *got, 0, (st->size - first - *got) * sizeof(float));
  st->has_ended = first + *got < st->size;
  return NULL;
}

static ulna_status read_whole(stream *st, size_t *got) {
  for (st->size = *got = 0; !st->has_ended;) {
    size_t earlier = st->size;
    float *larger = allocate(st->size = 2 * earlier + SPEECH_RATE, sizeof(float));
    st->window = earlier ? memcpy(larger, st->window, earlier * sizeof(float)) : larger;
    TRY(fill_window(st, earlier, got));
    *got += earlier;
  }
  st->size = *got;
  return NULL;
}

static bool has_state_inputs(const session *s, const stream *st) {
  for (size_t i = 0; i < s->signature->input_count; i++)
    if (&st->inputs[i] != st->sound && !st->inputs[i].data &&
        !is_rate_input(&s->signature->inputs[i]))
      return true;
  return false;
}

/* An open length takes the whole recording, unless the model has state. Silero VAD, which is told
 * the rate, also wants the last eighth of the hop before. */
static ulna_status read_first_window(const session *s, stream *st, int axis) {
  ulna_shape *shape = &st->sound->shape;
  for (int i = 0; i < shape->rank; i++)
    if (i != axis) shape->dims[i] = 1;
  if (shape->dims[axis] == ULNA_OPEN && has_state_inputs(s, st)) {
    st->hop = (size_t)(((int64_t)st->rate * HOP_MS + 999) / 1000);
    shape->dims[axis] = (int64_t)(st->hop + (takes_rate(s) ? st->hop / 8 : 0));
  }
  size_t got = 0;
  if (shape->dims[axis] == ULNA_OPEN) {
    TRY(read_whole(st, &got));
    shape->dims[axis] = (int64_t)got;
  }
  TRY(tensor_allocate(st->sound));
  if (!st->window) {
    st->window = allocate(st->size = (size_t)shape->dims[axis], sizeof(float));
    TRY(fill_window(st, 0, &got));
  }
  return got ? store_window(st) : bad_input("the recording has no samples");
}

ulna_status stream_open(const options *o, session *s, size_t input, const char *path,
                        ulna_tensor *inputs) {
  const ulna_port *port = &s->signature->inputs[input];
  ulna_tensor *sound = &inputs[input];
  int axis = time_axis(&sound->shape);
  if (s->stream) return bad_input("only one input can take a recording");
  if (axis < 0 ||
      (type_is_whole(sound->type) && !sound->quantization.count && sound->type != ULNA_INT16))
    return bad_input("it is a recording, but input '%s' is %s and so takes no waveform",
                     port_name(port), tensor_text(sound));
  stream *st = s->stream = allocate(1, sizeof *st);
  *st = (stream){.path = path,
                 .inputs = inputs,
                 .sound = sound,
                 .fed = allocate(s->signature->output_count, sizeof(ulna_tensor *))};
  recording_info info;
  TRY(recording_open(path, &st->recording, &info));
  const char *source = choose_rate(o, s, info.rate, &st->rate);
  TRY(recording_set_rate(st->recording, st->rate));
  if (info.is_cut_off) report(text_format("warning: %s is cut off; what it holds is used", path));
  TRY(read_first_window(s, st, axis));
  bool is_guess = st->hop > 0;
  st->hop = o->hop ? (size_t)o->hop : st->hop ? st->hop : st->size;
  note(o, "%s: %d Hz recording%s at %d Hz (%s), in windows of %zu samples, %zu apart%s",
       port_name(port), info.rate, info.channels > 1 ? ", mixed to one channel," : "", st->rate,
       source, st->size, st->hop, is_guess ? " (a guess; --shape and --hop choose others)" : "");
  return NULL;
}

/* ---- State ---- */

static bool may_feed(const ulna_tensor *output, const ulna_tensor *input) {
  for (int i = 0; i < output->shape.rank && i < input->shape.rank; i++)
    if (output->shape.dims[i] != ULNA_OPEN && output->shape.dims[i] != input->shape.dims[i])
      return false;
  return output->type == input->type &&
         (output->shape.rank == input->shape.rank || output->shape.rank == ULNA_OPEN);
}

static ulna_status keep_as_given(session *s, const char *pair) {
  const ulna_signature *signature = s->signature;
  const char *equals = strrchr(pair, '=');
  size_t input = find_port(signature->inputs, signature->input_count, equals + 1),
         output = find_port(signature->outputs, signature->output_count,
                            text_format("%.*s", (int)(equals - pair), pair));
  if (input == signature->input_count || output == signature->output_count)
    return bad_usage("--keep %s does not name an output and an input", pair);
  s->stream->fed[output] = &s->stream->inputs[input];
  return NULL;
}

static bool is_fed(const session *s, const ulna_tensor *input) {
  for (size_t i = 0; i < s->signature->output_count; i++)
    if (s->stream->fed[i] == input) return true;
  return false;
}

/* Exporters list state last, and in one order on both sides. */
static ulna_status guess_source(const options *o, session *s, size_t input) {
  stream *st = s->stream;
  const char *name = port_name(&s->signature->inputs[input]);
  for (size_t i = s->signature->output_count; i-- > 0;) {
    if (st->fed[i] || !may_feed(&s->signature->outputs[i].tensor, &st->inputs[input])) continue;
    st->fed[i] = &st->inputs[input];
    note(o,
         "%s: starts as zeros, and then takes output '%s' (a guess; --keep OUTPUT=INPUT chooses "
         "another)",
         name, port_name(&s->signature->outputs[i]));
    return NULL;
  }
  return bad_input("the model needs a file for input '%s', since no output has its shape", name);
}

ulna_status stream_start_state(const options *o, session *s) {
  stream *st = s->stream;
  for (const char **pair = o->kept; *pair; pair++) TRY(keep_as_given(s, *pair));
  for (size_t i = s->signature->input_count; i-- > 0;) {
    ulna_tensor *t = &st->inputs[i];
    if (t->data) continue;
    TRY(tensor_allocate(t));
    size_t count = ulna_tensor_count(t);
    float *values = allocate(count, sizeof(float));
    if (count == 1 && is_rate_input(&s->signature->inputs[i])) values[0] = (float)st->rate;
    else if (!is_fed(s, t)) TRY(guess_source(o, s, i));
    TRY(tensor_convert(&(ulna_tensor){.type = ULNA_FLOAT32, .shape = t->shape, .data = values}, t));
  }
  return NULL;
}

static ulna_status pass_state(const session *s, size_t index) {
  const ulna_tensor *output = ulna_context_output(s->context, index),
                    *input = s->stream->fed[index];
  if (output->type != input->type || ulna_tensor_count(output) != ulna_tensor_count(input))
    return bad_input("output '%s' is %s, which does not fit its state, %s",
                     port_name(&s->signature->outputs[index]), tensor_text(output),
                     tensor_text(input));
  if (!output->quantization.count) return tensor_convert(output, input);
  reals real;
  TRY(tensor_reals(output, &real));
  return ulna_tensor_quantize(input, real.values, real.count);
}

static ulna_status move_window(stream *st, size_t *got) {
  size_t kept = st->hop < st->size ? st->size - st->hop : 0;
  memmove(st->window, st->window + st->size - kept, kept * sizeof(float));
  for (size_t gap = st->hop + kept - st->size; gap && !st->has_ended; gap -= *got)
    TRY(fill_window(st, gap < st->size ? st->size - gap : 0, got));
  st->start += st->hop;
  return fill_window(st, kept, got);
}

ulna_status stream_advance(session *s, bool *has_more) {
  stream *st = s->stream;
  size_t got = 0;
  if (!st->has_ended) TRY(blame(move_window(st, &got), st->path));
  if (!(*has_more = got > 0)) return NULL;
  for (size_t i = 0; i < s->signature->output_count; i++)
    if (st->fed[i]) TRY(pass_state(s, i));
  return store_window(st);
}

double stream_time(const session *s) { return (double)s->stream->start / s->stream->rate; }

bool stream_keeps(const session *s, size_t output) { return s->stream && s->stream->fed[output]; }

void stream_close(session *s) {
  if (s->stream) recording_close(s->stream->recording);
  s->stream = NULL;
}
