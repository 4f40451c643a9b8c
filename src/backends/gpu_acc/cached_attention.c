/* CachedAttention. Each run plans two launches: one turns the new rows and appends them to the
 * caches, and the other attends.
 *
 * A matrix belongs to one entry and one head of keys. Its queries come in sections, one for each
 * step, of the heads that share those keys. A cache's sections are its pages. */
#include "layers/cached_attention.h"

#include <string.h>

#include "backends/gpu_acc/attention.h"
#include "backends/gpu_acc/layers.h"
#include "backends/gpu_acc/plan.h"
#include "backends/gpu_acc/view.h"

typedef struct attending {
  gpu_planner *p;
  const layer_call *call;
  attention_sizes sizes;
  attention_rows rows;
  gpu_entry *entries;
  int64_t longest; /* of the entries, with the new keys */
  gpu_cache_reading reading;
  const void **inputs; /* the address of each transfer */
  void **outputs;
} attending;

static void transfer(const attending *a, const gpu_view *v, bool is_output, void *address) {
  if (is_output) a->outputs[a->p->outputs.count] = address;
  else a->inputs[a->p->inputs.count] = address;
  gpu_add_transfer(a->p, v, is_output);
}

static gpu_view bring(const attending *a, const tensor *t, bool is_output) {
  gpu_view v = gpu_temporary(a->p, gpu_own_storage(t), &t->shape);
  transfer(a, &v, is_output, t->data);
  return v;
}

/* ---- Views ---- */

/* Some heads of the tensor `t`, whose memory is `v`. Each `shared` of them make a section. */
static gpu_view heads_view(const attending *a, gpu_view v, const tensor *t, const head_rows *r,
                           int64_t shared, int64_t steps, int64_t depth) {
  int64_t size = (int64_t)type_size(t->type), head = (int64_t)r->head / size;
  const int64_t strides[] = {(int64_t)r->entry / size, shared * head, (int64_t)r->row / size, head,
                             1};
  v.offset = (r->data - (char *)t->data) / size;
  v.shape = (ulna_shape){5, {a->sizes.batch, a->sizes.key_heads, steps, shared, depth}};
  memcpy(v.strides, strides, sizeof strides);
  return v;
}

static gpu_view mask_view(const attending *a, const tensor *mask) {
  const attention_sizes *s = &a->sizes;
  gpu_view v = bring(a, mask, false);
  v = view_broadcast(&v,
                     &(ulna_shape){4, {s->batch, s->heads, s->steps, shape_last(&mask->shape)}});
  int64_t shared = s->heads / s->key_heads;
  const int64_t strides[] = {v.strides[0], shared * v.strides[1], v.strides[2], v.strides[1],
                             v.strides[3]};
  v.shape = (ulna_shape){5, {s->batch, s->key_heads, s->steps, shared, v.shape.dims[3]}};
  memcpy(v.strides, strides, sizeof strides);
  return v;
}

/* ---- Caches ---- */

/* Moves some rows of all of an entry's heads between a cache on the host and its copy. */
static void move_rows(const attending *a, gpu_view cache, const head_rows *host, size_t entry,
                      key_range rows, bool is_output) {
  if (rows.first == rows.end) return;
  int64_t depth = shape_last(&cache.shape);
  cache.offset = (int64_t)entry * cache.strides[0] + rows.first * depth;
  gpu_view part = gpu_dense_view(cache.space, cache.base, cache.storage,
                                 &(ulna_shape){1, {(rows.end - rows.first) * depth}});
  for (int64_t head = 0; head < a->sizes.key_heads; head++) {
    part.offset = cache.offset + head * cache.strides[1];
    transfer(a, &part, is_output, head_row(host, entry, (size_t)head, (size_t)rows.first));
  }
}

/* The host carries the past over, so only the new rows come back from the device. */
static void carry_past(const attending *a, int side) {
  const head_rows *past = &a->rows.past[side], *present = &a->rows.present[side];
  if (!present->type || !present->head || same_rows(past, present)) return;
  size_t kept = (size_t)a->sizes.past * present->row;
  for (size_t head = 0; head < (size_t)(a->sizes.batch * a->sizes.key_heads); head++) {
    char *to = present->data + head * present->head;
    if (kept) memcpy(to, past->data + head * kept, kept);
    memset(to + kept, 0, present->head - kept);
  }
}

static gpu_view copied_cache(const attending *a, int side) {
  const attention_sizes *s = &a->sizes;
  const tensor *past = input_of(a->call, CACHED_PAST_KEY + side);
  gpu_view cache =
      gpu_temporary(a->p, gpu_own_storage(past ? past : output_of(a->call, 0)),
                    &(ulna_shape){5, {s->batch, s->key_heads, 1, a->longest, s->depths[side]}});
  if (!s->depths[side]) return cache;
  carry_past(a, side);
  for (size_t i = 0; i < (size_t)s->batch; i++) {
    int64_t first = a->entries[i].first_key;
    move_rows(a, cache, &a->rows.past[side], i, (key_range){0, first}, false);
    if (a->rows.present[side].type)
      move_rows(a, cache, &a->rows.present[side], i, (key_range){first, first + s->new_keys}, true);
  }
  return cache;
}

/* It counts as an input, which the kernels write in place through its port. */
static gpu_view kept_cache(const attending *a, int side) {
  const attention_sizes *s = &a->sizes;
  tensor pages = *output_of(a->call, CACHED_PRESENT_KEY + side);
  int64_t rows = (int64_t)a->call->page_rows;
  pages.shape = (ulna_shape){
      5, {(s->present + rows - 1) / rows, s->batch, s->key_heads, rows, s->depths[side]}};
  gpu_view v = bring(a, &pages, false);
  v = view_swapped(&v, 0, 1);
  return view_swapped(&v, 1, 2);
}

/* ---- Tables. They are the same for all of a decoder's layers. ---- */

static void table_entries(attending *a) {
  const tensor *mask = input_of(a->call, CACHED_MASK);
  int64_t most = mask && shape_last(&mask->shape) != 1 ? shape_last(&mask->shape) : INT32_MAX;
  for (size_t i = 0; i < (size_t)a->sizes.batch; i++) {
    attention_entry e = attention_entry_of(a->call, &a->sizes, i);
    a->entries[i] = (gpu_entry){.keys = (int)MIN(e.length, most),
                                .first_key = (int)e.first_key,
                                .first_query = (int)e.first_query};
    a->longest = MAX(a->longest, e.first_key + a->sizes.new_keys);
  }
  const cached_attention_params *params = &a->call->params->cached_attention;
  a->reading = (gpu_cache_reading){
      .entries = gpu_table(a->p, a->entries, (size_t)a->sizes.batch * sizeof *a->entries),
      .key_heads = gpu_divisor_of((size_t)a->sizes.key_heads),
      .left_window = params->left_window < 0 ? INT32_MAX : params->left_window,
      .right_window = params->right_window < 0 ? INT32_MAX : params->right_window,
      .soft_cap = params->soft_cap};
}

/* A cosine and a sine for each entry, step and pair. */
static unsigned table_turns(const attending *a, bool of_keys) {
  const tensor *cosines = input_of(a->call, CACHED_COSINES),
               *sines = input_of(a->call, CACHED_SINES);
  size_t steps = (size_t)(of_keys ? a->sizes.new_keys : a->sizes.steps);
  size_t rows = (size_t)a->sizes.batch * steps, pairs = (size_t)cosines->shape.dims[1];
  float(*turns)[2] = gpu_array(a->p, size_multiply(rows, pairs), sizeof *turns);
  for (size_t row = 0; turns && row < rows; row++) {
    const gpu_entry *e = &a->entries[row / steps];
    int64_t position = (of_keys ? e->first_key : e->first_query) + (int64_t)(row % steps);
    size_t first = (size_t)rotation_of(a->call, &a->sizes, row / steps, row % steps, position);
    for (size_t i = 0; i < pairs; i++) {
      turns[row * pairs + i][0] = (float)load_real(cosines, first + i);
      turns[row * pairs + i][1] = (float)load_real(sines, first + i);
    }
  }
  return gpu_table(a->p, turns, rows * pairs * sizeof *turns);
}

static unsigned table_sinks(const attending *a, const tensor *given) {
  size_t heads = (size_t)a->sizes.heads;
  float *sinks = gpu_array(a->p, heads, sizeof *sinks);
  for (size_t i = 0; sinks && i < heads; i++) sinks[i] = (float)load_real(given, i);
  return gpu_table(a->p, sinks, heads * sizeof *sinks);
}

/* ---- Launches ---- */

/* Moves the queries, keys and values from `given` to `placed`. Queries move only to be turned. */
static void push_append(const attending *a, const gpu_view *given, const gpu_view *placed) {
  const tensor *cosines = input_of(a->call, CACHED_COSINES);
  gpu_launch *l = gpu_launch_start(a->p, KERNEL_APPEND);
  gpu_append_args *args = &l->args.append;
  args->reading = a->reading;
  args->interleaved = a->call->params->cached_attention.interleaved;
  for (int i = cosines ? QUERY : KEY; i <= VALUE; i++) {
    gpu_append_part *part = &args->parts[i];
    const int64_t *dims = given[i].shape.dims;
    *part = (gpu_append_part){.columns = gpu_divisor_of((size_t)dims[4]),
                              .rows = gpu_divisor_of((size_t)(dims[2] * dims[3])),
                              .steps = (unsigned)dims[2],
                              .first_item = (unsigned)(l->groups * l->group),
                              .count = (unsigned)view_count(&given[i])};
    gpu_set_matrices(a->p, l, &part->from, &given[i], true);
    gpu_set_matrices(a->p, l, &part->to, &placed[i], true);
    if (cosines && i != VALUE) {
      part->pairs = (unsigned)cosines->shape.dims[1];
      part->turns = table_turns(a, i == KEY);
    }
    l->groups += divide_up(part->count, l->group);
  }
  gpu_define(l, "CACHED", 1);
  gpu_launch_push(a->p, l);
}

static ulna_status push_attention(const attending *a, const gpu_view *views) {
  const tensor *sinks = input_of(a->call, CACHED_SINKS);
  gpu_launch *l = gpu_launch_start(a->p, KERNEL_ATTENTION);
  gpu_attention_args *args = &l->args.attention;
  *args = (gpu_attention_args){.hides = true,
                               .omits = true,
                               .scale = attention_scale_of(a->call, &a->sizes),
                               .reading = a->reading};
  if ((args->reading.has_sinks = sinks != NULL)) args->reading.sinks = table_sinks(a, sinks);
  GPU_PIN(l, args->reading.has_sinks);
  if (args->reading.soft_cap == 0) GPU_PIN(l, args->reading.soft_cap);
  return gpu_push_attention(a->p, l, views, true);
}

static ulna_status plan_launches(attending *a) {
  const attention_sizes *s = &a->sizes;
  const layer_call *call = a->call;
  size_t most_transfers = ATTENTION_OPERANDS + CACHE_SIDES * (size_t)(s->batch * s->key_heads);
  a->inputs = gpu_array(a->p, most_transfers, sizeof *a->inputs);
  a->outputs = gpu_array(a->p, most_transfers, sizeof *a->outputs);
  a->entries = gpu_array(a->p, (size_t)s->batch, sizeof *a->entries);
  if (a->p->failure) return NULL;
  table_entries(a);
  const tensor *query = input_of(call, CACHED_QUERY), *output = output_of(call, 0);
  int64_t shared = s->heads / s->key_heads;
  gpu_view packed = bring(a, query, false), given[VALUE + 1], views[ATTENTION_OPERANDS] = {0};
  views[QUERY] = given[QUERY] =
      heads_view(a, packed, query, &a->rows.queries, shared, s->steps, s->depths[KEY_SIDE]);
  if (input_of(call, CACHED_COSINES))
    views[QUERY] = gpu_temporary(a->p, GPU_F32, &given[QUERY].shape);
  for (int side = 0; side < CACHE_SIDES; side++) {
    const tensor *added = input_of(call, CACHED_KEY + side);
    given[KEY + side] =
        heads_view(a, added ? bring(a, added, false) : packed, added ? added : query,
                   &a->rows.added[side], 1, s->new_keys, s->depths[side]);
    views[KEY + side] = call->page_rows ? kept_cache(a, side) : copied_cache(a, side);
  }
  push_append(a, given, views);
  if (!ulna_tensor_count(output)) return NULL;
  if (input_of(call, CACHED_MASK)) views[MASK] = mask_view(a, input_of(call, CACHED_MASK));
  views[RESULT] = heads_view(a, bring(a, output, true), output, &a->rows.outputs, shared, s->steps,
                             s->depths[VALUE_SIDE]);
  return push_attention(a, views);
}

static ulna_status plan_and_run(gpu_planner *p, attending a) {
  a.p = p;
  gpu_fail(p, plan_launches(&a));
  return gpu_plan_run_once(p, a.inputs, a.outputs);
}

ulna_status gpu_run_cached_attention(gpu_device *d, const layer_call *call, bool waits) {
  attending a = {.call = call, .sizes = attention_sizes_of(call)};
  TRY(attention_check_entries(call, &a.sizes));
  a.rows = attention_rows_of(call, &a.sizes);
  gpu_partition alone = {.device = d, .given = &(ulna_partition){.layer_count = 1}};
  for (;;) {
    size_t group = d->group;
    gpu_planner p = {.partition = &alone,
                     .device = d,
                     .region = {d->host->allocator},
                     .specialize = MIN(d->settings.specialize, 1), /* its shapes keep changing */
                     .purpose = FOR_LAYER};
    ulna_status status = plan_and_run(&p, a);
    region_clear(&p.region);
    if (gpu_should_replan(d, group, status)) continue;
    return status || !waits ? status : gpu_check(d->cl.Finish(d->queue), "running");
  }
}

static const char *declines(const layer_call *call) {
  if (call->params->cached_attention.evicts) return "its cache evicts";
  for (int i = CACHED_QUERY; i <= CACHED_MASK; i++)
    if (input_of(call, i) && input_of(call, i)->type == ULNA_FLOAT64) return "it is float64";
  return NULL;
}

const gpu_layer gpu_cached_attention = {declines};
