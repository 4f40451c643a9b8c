/* `ulna compare`: runs two lists of backends, and names the first layer where they part. */
#include <inttypes.h>
#include <math.h>

#include "inputs.h"
#include "session.h"
#include "text.h"
#include "values.h"

typedef struct difference {
  bool agrees;
  const char *text;
} difference;

/* Quantised values that come from float arithmetic may round to a neighbour. */
static difference compare_whole(const ulna_tensor *got, const ulna_tensor *expected) {
  size_t count = ulna_tensor_count(got), differing = 0;
  uint64_t largest = 0;
  for (size_t i = 0; i < count; i++) {
    uint64_t gap = whole_distance(load_whole(got, i), load_whole(expected, i));
    if (gap > largest) largest = gap;
    differing += gap > 0;
  }
  if (!differing) return (difference){true, "identical"};
  return (difference){
      got->quantization.count && largest <= 1,
      text_format("%zu of %zu values differ, by up to %" PRIu64, differing, count, largest)};
}

static difference compare_reals(reals got, reals expected, double tolerance) {
  double error = 0, size = 0, largest = 0;
  for (size_t i = 0; i < got.count; i++) {
    double a = got.values[i], b = expected.values[i];
    if (isfinite(a) && isfinite(b)) {
      error += (a - b) * (a - b);
      size += b * b;
      largest = fmax(largest, fabs(a - b));
    } else if (a != b && !(isnan(a) && isnan(b))) {
      return (difference){false, text_format("element %zu is %g, not %g", i, a, b)};
    }
  }
  if (error == 0) return (difference){true, "identical"};
  double relative = sqrt(error / size);
  return (difference){relative <= tolerance,
                      text_format("relative RMS error %.3g, largest gap %.3g", relative, largest)};
}

static ulna_status compare_output(const options *o, const session *tested, const session *oracle,
                                  size_t index, difference *result) {
  const ulna_tensor *got = ulna_context_output(tested->context, index);
  const ulna_tensor *expected = ulna_context_output(oracle->context, index);
  if (got->type != expected->type || !shapes_equal(&got->shape, &expected->shape)) {
    *result =
        (difference){false, text_format("%s, not %s", tensor_text(got), tensor_text(expected))};
  } else if (type_is_whole(got->type)) {
    *result = compare_whole(got, expected);
  } else {
    reals a, b;
    TRY(tensor_reals(got, &a));
    TRY(tensor_reals(expected, &b));
    *result = compare_reals(a, b, o->tolerance);
  }
  return NULL;
}

static ulna_status run_on(session *s, const options *o, const char *backends,
                          const ulna_network *network, const ulna_tensor *inputs) {
  TRY(session_open(s, o, backends, network));
  TRY(session_bind(s, inputs));
  return session_run(s);
}

/* Makes every layer's results the network's outputs, and gives the layer that each comes from. */
static ulna_status expose_layers(ulna_network *network, size_t **layer_of) {
  size_t count = 0;
  while (ulna_network_tensor(network, (ulna_id)count)) count++;
  ulna_id *ids = allocate(count, sizeof *ids);
  *layer_of = allocate(count, sizeof **layer_of);
  count = 0;
  ulna_layer_info layer;
  for (size_t i = 0; ulna_network_layer(network, i, &layer); i++) {
    for (size_t k = 0; k < layer.output_count; k++) {
      if (layer.outputs[k] == ULNA_NONE) continue;
      ids[count] = layer.outputs[k];
      (*layer_of)[count++] = i;
    }
  }
  return ulna_network_set_outputs(network, ids, count);
}

/* `others` has room for two sessions. */
static ulna_status name_first_layer(const options *o, session *s, const ulna_tensor *inputs,
                                    session *others) {
  size_t *layer_of;
  TRY(ulna_network_load(s->runtime, s->path, &s->network));
  TRY(expose_layers(s->network, &layer_of));
  options unnamed = *o;
  unnamed.signature = NULL;
  TRY(run_on(&others[0], &unnamed, o->backends, s->network, inputs));
  TRY(run_on(&others[1], &unnamed, o->against, s->network, inputs));
  for (size_t i = 0; i < others[0].signature->output_count; i++) {
    difference d;
    ulna_layer_info layer;
    TRY(compare_output(o, &others[0], &others[1], i, &d));
    if (d.agrees || !ulna_network_layer(s->network, layer_of[i], &layer)) continue;
    printf("they part at layer %zu of 'inspect --original', %s '%s': %s\n", layer_of[i], layer.type,
           printable(layer.name), d.text);
    return NULL;
  }
  puts("every layer agrees when its result is kept, so they part where layers are fused");
  return NULL;
}

/* `others` has room for three sessions. */
static ulna_status compare(const options *o, session *s, session *others) {
  TRY(session_open(s, o, o->backends, NULL));
  ulna_tensor *inputs;
  TRY(inputs_read(o, s, MISSING_RANDOM, &inputs));
  TRY(session_bind(s, inputs));
  TRY(session_run(s));
  TRY(run_on(&others[0], o, o->against, NULL, inputs));
  bool agree = true;
  for (size_t i = 0; i < s->signature->output_count; i++) {
    difference d;
    TRY(compare_output(o, s, &others[0], i, &d));
    printf("output %zu, %s: %s\n", i, port_name(&s->signature->outputs[i]), d.text);
    agree &= d.agrees;
  }
  if (agree) {
    puts("the backends agree");
    return NULL;
  }
  /* Only the first signature's network can be edited. */
  if (s->signature_index == 0) TRY(name_first_layer(o, s, inputs, others + 1));
  return bad_input("the backends disagree");
}

ulna_status command_compare(const options *o, session *s) {
  if (!o->against) return bad_usage("compare needs --against, as in --against CpuRef");
  session others[3] = {0};
  ulna_status status = compare(o, s, others);
  for (size_t i = 0; i < COUNT_OF(others); i++) session_close(&others[i]);
  return status;
}
