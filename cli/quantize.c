/* `ulna quantize`: reads samples, quantises a model with them, and reports the result. */
#include <stdlib.h>
#include <string.h>

#include "base/os/program.h"
#include "inputs.h"
#include "json.h"
#include "picture_input.h"
#include "stream.h"
#include "text.h"

/* Of a recording's windows. */
enum { MOST_WINDOWS = 256 };

/* Their data outlives the decoded files, so it is not the commands' memory. */
typedef struct sample_list {
  ulna_tensor *tensors;
  size_t count, capacity;
} sample_list;

static ulna_status add_sample(sample_list *list, const ulna_tensor *inputs, size_t count) {
  if (list->count + count > list->capacity) {
    ulna_tensor *larger = realloc(list->tensors, 2 * (list->count + count) * sizeof *larger);
    if (!larger) return bad_input("out of memory");
    *list = (sample_list){larger, list->count, 2 * (list->count + count)};
  }
  for (const ulna_tensor *t = inputs; t < inputs + count; t++) {
    void *data = malloc(ulna_tensor_size(t) + 1);
    if (!data) return bad_input("out of memory");
    list->tensors[list->count] = *t;
    list->tensors[list->count++].data = memcpy(data, t->data, ulna_tensor_size(t));
  }
  return NULL;
}

/* The result keeps the scaling of the pictures that it was calibrated on. Each window of a
 * recording is a sample, with the state that the float model has reached. */
static ulna_status add_file(const options *o, session *s, const char *path, sample_list *list) {
  ulna_tensor *inputs;
  size_t count;
  const ulna_id *ids = ulna_network_inputs(s->network, &count);
  TRY(inputs_read(o, s, MISSING_REFUSED, &inputs));
  TRY(blame(session_bind(s, inputs), path));
  if (s->picture)
    TRY(ulna_network_set_scaling(s->network, ids[s->picture->input], &s->picture->scaling));
  ulna_context_reset(s->context);
  bool has_more = true;
  for (int i = 0; has_more && i < MOST_WINDOWS; i++) {
    TRY(add_sample(list, inputs, count));
    if (!s->stream) break;
    TRY(session_run(s));
    TRY(stream_advance(s, &has_more));
  }
  return NULL;
}

/* A terminal sees each step, and a log each stage's end. */
static ulna_status show_progress(void *user, const char *stage, size_t done, size_t total) {
  if (((const options *)user)->log_level == ULNA_LOG_ERROR) return NULL;
  bool is_live = stream_is_terminal(stderr);
  if (is_live || done == total)
    fprintf(stderr, "%s%s: %zu/%zu%s", is_live ? "\r" : "", stage, done, total,
            done == total ? "\n" : "");
  return NULL;
}

static ulna_status read_samples(const options *o, session *s, sample_list *list) {
  const char *folder = first_folder(o), **paths = (const char **)&o->operands[1];
  size_t count = 1;
  if (folder) TRY(list_files(folder, &paths, &count));
  const void *mark = allocate(1, 1);
  for (size_t i = 0; i < count; i++, release_after(mark)) {
    options one = folder ? options_for_file(*o, paths[i]) : *o;
    if (i) one.log_level = ULNA_LOG_ERROR;
    ulna_status status = add_file(&one, s, paths[i], list);
    stream_close(s);
    TRY(status);
    TRY(show_progress((void *)o, "Reading samples", i + 1, count));
  }
  return NULL;
}

static ulna_status print_report(const options *o, const ulna_quantize_report *r) {
  if (GIVEN(o, JSON))
    return print_json(
        json_pack("{sf sf sI sI sI sf sf sI sI}", "error", r->error, "first_error", r->first_error,
                  "held_aside", (json_int_t)r->held_aside, "quantized_layers",
                  (json_int_t)r->quantized_layers, "float_layers", (json_int_t)r->float_layers,
                  "float_ms", r->float_ms, "quantized_ms", r->quantized_ms, "float_bytes",
                  (json_int_t)r->float_bytes, "quantized_bytes", (json_int_t)r->quantized_bytes));
  printf("layers   %zu quantised, %zu kept in float\n", r->quantized_layers, r->float_layers);
  printf("error    %.3g on %zu sample%s held aside", r->error, r->held_aside,
         r->held_aside == 1 ? "" : "s");
  if (r->error != r->first_error) printf(" (%.3g with every layer quantised)", r->first_error);
  printf("\ntime     %.4g ms before, %.4g ms after: %.2f times as fast\n", r->float_ms,
         r->quantized_ms, r->float_ms / r->quantized_ms);
  printf("weights  %.4g MB before, %.4g MB after\n", (double)r->float_bytes * 1e-6,
         (double)r->quantized_bytes * 1e-6);
  return NULL;
}

static ulna_status quantize(const options *o, session *s, sample_list *list,
                            ulna_network **result) {
  TRY(session_open(s, o, NULL, NULL));
  TRY(ulna_network_load(s->runtime, s->path, &s->network));
  TRY(read_samples(o, s, list));
  ulna_quantize_options how = {.mode = (ulna_quantize_mode)o->mode,
                               .max_error = o->max_error,
                               .integer_ports = GIVEN(o, INTEGER_PORTS),
                               .progress = show_progress,
                               .progress_user = (void *)o};
  ulna_quantize_report report;
  TRY(blame(ulna_network_quantize(s->network, list->tensors,
                                  list->count / s->signature->input_count, &how, result, &report),
            s->path));
  TRY(ulna_network_save(*result, &(ulna_save_options){.portable_only = true}, o->output));
  return print_report(o, &report);
}

ulna_status command_quantize(const options *o, session *s) {
  if (!o->output || o->operand_count < 2)
    return bad_usage("quantize needs a folder of samples, and -o FILE.ulna");
  if (GIVEN(o, MAX_ERROR) && o->max_error == 0) return bad_usage("--max-error must be above 0");
  if (are_one_file(o->output, o->operands[0]))
    return bad_usage("%s: this would overwrite the model itself", o->output);
  sample_list list = {0};
  ulna_network *result = NULL;
  ulna_status status = quantize(o, s, &list, &result);
  ulna_network_destroy(result);
  for (size_t i = 0; i < list.count; i++) free(list.tensors[i].data);
  free(list.tensors);
  return status;
}
