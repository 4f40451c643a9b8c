/* Quantising a network: the order of the work, and the search for the layers to keep in float. */
#include <stdlib.h>
#include <string.h>

#include "quantizer/quantizer.h"
#include "runtime/compile/model.h"
#include "runtime/shared/options.h"

#define USUAL_MAX_ERROR 0.1
enum { MOST_PROBES = 8 }; /* samples on which each layer's harm is measured */

typedef struct job {
  quantizer q;
  ulna_model *prepared; /* owns the base, and any private runtime */
  answer_list held_aside, probes;
  ulna_quantize_report report;
} job;

/* ---- Preparing ---- */

static ulna_status check_samples(const quantizer *q) {
  const network *net = q->base->networks.items[0];
  if (q->sample_count < 2 || !q->samples)
    return bad_argument(
        "quantising needs at least 2 samples, one of them to judge the result, and has %zu",
        q->samples ? q->sample_count : 0);
  for (size_t i = 0; i < q->sample_count * q->input_count; i++) {
    const tensor *given = &q->samples[i],
                 *input = tensor_at(net, net->inputs.items[i % q->input_count]);
    if (given->type != input->type)
      return bad_argument("sample %zu is %s for input '%s', which takes %s", i / q->input_count,
                          ulna_type_name(given->type), input->name, ulna_type_name(input->type));
    for (size_t k = 0; given->type == ULNA_FLOAT32 && given->data && k < ulna_tensor_count(given);
         k++)
      if (isnan(((const float *)given->data)[k]))
        return bad_argument("sample %zu has a NaN in input '%s'", i / q->input_count, input->name);
  }
  return NULL;
}

/* Makes a study for each tensor, with room for the two constants that equalising may add for each
 * layer. */
static ulna_status start_studies(quantizer *q) {
  const module *m = q->base;
  if (!(q->studies = REGION_NEW(&q->region, tensor_study *, m->networks.count)))
    return out_of_memory();
  for (size_t n = 0; n < m->networks.count; n++) {
    const network *net = m->networks.items[n];
    tensor_study *studies = q->studies[n] =
        REGION_NEW(&q->region, tensor_study, net->tensors.count + 2 * net->layers.count);
    if (!studies) return out_of_memory();
    for (size_t i = 0; i < net->outputs.count; i++) studies[net->outputs.items[i]].is_given = true;
    for (const layer *l = net->layers.items; l < LIST_END(&net->layers); l++)
      for (int i = 0; i < l->input_count && !layer_has(l, READS_SHAPE_ONLY); i++) {
        if (l->inputs[i] == ULNA_NONE) continue;
        studies[l->inputs[i]].readers++;
        studies[l->inputs[i]].reader = l;
      }
  }
  return NULL;
}

/* True for a layer that makes a discrete choice, so that a small error in its input may change its
 * output wholly. */
static bool decides(const layer *l) {
  return l->kind == LAYER_ARG_MAX || l->kind == LAYER_TOP_K ||
         l->kind == LAYER_DETECTION_POST_PROCESS || l->kind == LAYER_NON_MAX_SUPPRESSION;
}

static ulna_status measure(quantizer *q, ulna_id id) {
  const network *net = q->base->networks.items[0];
  const tensor *t = tensor_at(net, id);
  if (t->data || !holds_reals(t)) return NULL;
  study_of(q, net, id)->is_given = true;
  return LIST_APPEND(&q->region, &q->measured, id);
}

/* Chooses the tensors whose error counts. Those are the outputs, except that an output which
 * follows from a decision is replaced by the inputs of the first such decision. */
static ulna_status choose_measured(quantizer *q) {
  const network *net = q->base->networks.items[0];
  bool *is_decided = REGION_NEW(&q->region, bool, net->tensors.count);
  if (!is_decided) return out_of_memory();
  for (const layer *l = net->layers.items; l < LIST_END(&net->layers); l++) {
    bool follows = false;
    for (int i = 0; i < l->input_count; i++)
      follows |= l->inputs[i] != ULNA_NONE && is_decided[l->inputs[i]];
    for (int i = 0; decides(l) && !follows && i < l->input_count; i++)
      if (l->inputs[i] != ULNA_NONE) TRY(measure(q, l->inputs[i]));
    for (int i = 0; i < l->output_count; i++)
      if (l->outputs[i] != ULNA_NONE) is_decided[l->outputs[i]] = follows || decides(l);
  }
  for (size_t i = 0; i < net->outputs.count; i++)
    if (!is_decided[net->outputs.items[i]]) TRY(measure(q, net->outputs.items[i]));
  return q->measured.count
             ? NULL
             : unsupported("the model has no real-valued output whose error can be measured");
}

static ulna_status prepare(job *j, const network *net) {
  quantizer *q = &j->q;
  TRY(model_start(&(ulna_options){.runtime = q->options->runtime}, net, &j->prepared));
  ulna_model *model = j->prepared;
  q->region.allocator = runtime_allocator(model->runtime);
  TRY(module_clone(net->module, &q->region.allocator, model->runtime, &model->module));
  TRY(model_prepare(model, true, &q->region));
  TRY(model_renew_notes(model));
  q->base = model->module;
  q->input_count = net->inputs.count;
  TRY(check_samples(q));
  TRY(start_studies(q));
  return choose_measured(q);
}

/* ---- Trials ---- */

typedef ulna_status trial_work(job *j, trial *t, const void *argument, double *result);

/* Runs the work on the network as it is rebuilt for the present choices. */
static ulna_status on_rebuilt(job *j, const candidate *only, bool measures, trial_work *work,
                              const void *argument, double *result) {
  module *m = NULL;
  trial t = {0};
  ulna_status status = rebuild(&j->q, only, measures, &m);
  if (!status) status = trial_start(&j->q, m, (ulna_options){0}, &t);
  if (!status) status = work(j, &t, argument, result);
  trial_end(&t);
  module_destroy(m);
  return status;
}

static ulna_status find_error(job *j, trial *t, const void *answers, double *error) {
  (void)j;
  return trial_error(t, answers, error);
}

static ulna_status find_time(job *j, trial *t, const void *unused, double *milliseconds) {
  (void)unused;
  return trial_milliseconds(t, j->held_aside.items[0].sample, milliseconds);
}

static ulna_status record_answers(job *j, trial *t, const void *unused, double *no_result) {
  (void)unused, (void)no_result;
  quantizer *q = &j->q;
  for (size_t i = 0, stride = divide_up(q->sample_count, MOST_PROBES), next = 0;
       i < q->sample_count; i++) {
    if (is_held_aside(q, i)) {
      TRY(answer_add(t, i, &q->region, &j->held_aside));
    } else if (i >= next) {
      TRY(answer_add(t, i, &q->region, &j->probes));
      next += stride;
    }
  }
  return NULL;
}

/* ---- The search ---- */

/* First those whose return to float buys the most accuracy for its cost. */
static int by_harm_for_cost(const void *left, const void *right) {
  const candidate *a = *(candidate *const *)left, *b = *(candidate *const *)right;
  double difference = b->harm / b->cost - a->harm / a->cost;
  return difference != 0 ? (difference > 0) - (difference < 0) : (a > b) - (a < b);
}

static ulna_status rank_candidates(job *j, candidate **order) {
  size_t count = j->q.candidates.count;
  for (size_t i = 0; i < count; i++) {
    candidate *c = order[i] = &j->q.candidates.items[i];
    TRY(on_rebuilt(j, c, true, find_error, &j->probes, &c->harm));
    c->harm *= c->harm;
    TRY(report_progress(&j->q, "Ranking layers", i + 1, count));
  }
  qsort((void *)order, count, sizeof(candidate *), by_harm_for_cost);
  return NULL;
}

static ulna_status keep_in_float(job *j, candidate *const *order, size_t count) {
  for (size_t i = 0; i < j->q.candidates.count; i++) order[i]->is_chosen = i >= count;
  return on_rebuilt(j, NULL, true, find_error, &j->held_aside, &j->report.error);
}

/* Finds by bisection how many of the ranked layers must stay in float. */
static ulna_status search(job *j, double max_error) {
  quantizer *q = &j->q;
  size_t count = q->candidates.count, too_few = 0, enough = count, rounds = 1;
  j->report.error = j->report.first_error;
  if (j->report.error <= max_error) return NULL;
  candidate **order = REGION_NEW(&q->region, candidate *, count);
  if (!order) return out_of_memory();
  TRY(rank_candidates(j, order));
  while (count >> rounds) rounds++;
  for (size_t round = 0; too_few + 1 < enough; round++) {
    size_t middle = (too_few + enough) / 2;
    TRY(report_progress(q, "Choosing layers", round, rounds));
    TRY(keep_in_float(j, order, middle));
    *(j->report.error <= max_error ? &enough : &too_few) = middle;
  }
  TRY(report_progress(q, "Choosing layers", rounds, rounds));
  if (enough < count) return keep_in_float(j, order, enough);
  TRY(keep_in_float(j, order, too_few));
  return unsupported(
      "an error of %g cannot be met: it is %.3g with every layer quantised, and %.3g with just one",
      max_error, j->report.first_error, j->report.error);
}

/* ---- The result ---- */

/* The tensors of network `n`, or the module's variables if `n` is the count of networks. */
static tensor *tensors_in(const module *m, size_t n, size_t *count) {
  bool is_network = n < m->networks.count;
  *count = is_network ? m->networks.items[n]->tensors.count : m->variables.count;
  return is_network ? m->networks.items[n]->tensors.items : m->variables.items;
}

static size_t constant_bytes(const module *m) {
  size_t bytes = 0;
  for (size_t n = 0, count; n <= m->networks.count; n++)
    for (const tensor *t = tensors_in(m, n, &count); count--; t++)
      if (t->data) bytes += ulna_tensor_size(t);
  return bytes;
}

/* A rebuilt module borrows its constants from the quantiser, which the result must outlive. */
static ulna_status own_constants(module *m) {
  for (size_t n = 0, count; n <= m->networks.count; n++)
    for (tensor *t = tensors_in(m, n, &count); count--; t++) {
      if (!t->data) continue;
      void *copy = module_allocate(m, ulna_tensor_size(t));
      if (!copy) return out_of_memory();
      t->data = memcpy(copy, t->data, ulna_tensor_size(t));
    }
  return NULL;
}

static ulna_status check_options(const ulna_quantize_options *options) {
  if ((unsigned)options->mode > ULNA_4_BIT_WEIGHTS) return bad_argument("the mode is unknown");
  if (!(options->max_error >= 0)) return bad_argument("the largest error must not be negative");
  if (options->integer_ports && options->mode != ULNA_STATIC_INT8)
    return bad_argument("only static int8 can have integer inputs and outputs");
  return NULL;
}

/* Prepares the float network, gathers its statistics, and measures the error with every candidate
 * quantised. */
static ulna_status calibrate(job *j, const network *net, bool equalizes) {
  quantizer *q = &j->q;
  TRY(prepare(j, net));
  ulna_quantize_report *report = &j->report;
  report->float_bytes = constant_bytes(q->base);
  TRY(on_rebuilt(j, NULL, true, record_answers, NULL, NULL));
  TRY(on_rebuilt(j, NULL, false, find_time, NULL, &report->float_ms));
  TRY(survey_tensors(q));
  TRY(find_candidates(q));
  if (!q->candidates.count)
    return unsupported("the model has no layer with float weights that this mode can quantise");
  if (equalizes) TRY(equalize_channels(q));
  if (q->options->mode == ULNA_STATIC_INT8) TRY(choose_encodings(q));
  return on_rebuilt(j, NULL, true, find_error, &j->held_aside, &report->first_error);
}

/* Equalising helps most networks and harms some, so the two jobs try both ways. */
static ulna_status quantize_network(job jobs[2], const network *net, module **result,
                                    ulna_quantize_report *report) {
  const ulna_quantize_options *options = jobs->q.options;
  job *j = &jobs[0];
  TRY(check_options(options));
  TRY(calibrate(j, net, options->mode == ULNA_STATIC_INT8));
  if (j->q.has_gains) {
    TRY(calibrate(&jobs[1], net, false));
    if (jobs[1].report.first_error < j->report.first_error) j = &jobs[1];
  }
  quantizer *q = &j->q;
  TRY(search(j, options->max_error > 0 ? options->max_error : USUAL_MAX_ERROR));
  *report = j->report;
  TRY(on_rebuilt(j, NULL, false, find_time, NULL, &report->quantized_ms));
  report->held_aside = j->held_aside.count;
  TRY(rebuild(q, NULL, false, result));
  report->quantized_layers = q->rebuilt_layers;
  report->float_layers = q->candidates.count - q->rebuilt_layers;
  (*result)->runtime = net->module->runtime;
  report->quantized_bytes = constant_bytes(*result);
  return own_constants(*result);
}

ulna_status ulna_network_quantize_versioned(int version, const ulna_network *net,
                                            const ulna_tensor *samples, size_t sample_count,
                                            const ulna_quantize_options *given,
                                            ulna_network **quantized,
                                            ulna_quantize_report *report) {
  ulna_quantize_options options = {0};
  *quantized = NULL;
  TRY(options_read(QUANTIZE_OPTIONS, version, given, &options));
  job j = {.q = {.options = &options, .samples = samples, .sample_count = sample_count}},
      jobs[] = {j, j};
  module *result = NULL;
  ulna_quantize_report made;
  ulna_status status = quantize_network(jobs, net, &result, &made);
  for (size_t i = 0; i < COUNT_OF(jobs); i++) {
    region_clear(&jobs[i].q.region);
    ulna_model_destroy(jobs[i].prepared);
  }
  if (status) {
    module_destroy(result);
    return status;
  }
  *quantized = result->networks.items[0];
  if (report) *report = made;
  return NULL;
}
