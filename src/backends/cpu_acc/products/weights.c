/* When weights are packed: once for the model if they are constant, and otherwise in each run. */
#include "backends/cpu_acc/products/operands.h"

#include "base/checksum.h"

#define PACKING_PASSES 3 /* packing takes as long as so many copies */
/* Packing that takes fewer handoffs than this is over before a sleeping thread has woken. */
#define SHORTEST_SHARED_PACKING 8

static double packing_time(const filter *f) {
  return CPU_TIME(f->cpu, .copied_bytes = PACKING_PASSES * (double)f->weights_size);
}

typedef struct constant_packing {
  packing job;
  char *scratch;
  size_t scratch_size, first_task;
} constant_packing;

static void pack_constant_task(void *user, size_t task, int thread) {
  const constant_packing *c = user;
  c->job.filter->method->pack(&c->job, c->first_task + task,
                              c->scratch + (size_t)thread * c->scratch_size);
}

static ulna_status pack_now(const compile_request *request, packing job) {
  const filter *f = job.filter;
  const ulna_allocator *allocator = &request->region->allocator;
  thread_pool *pool =
      packing_time(f) < SHORTEST_SHARED_PACKING * f->cpu->core.rates.handoff ? NULL : request->pool;
  constant_packing c = {.job = job, .scratch_size = f->pack_scratch};
  c.scratch = memory_allocate(allocator, size_multiply(c.scratch_size, (size_t)pool_threads(pool)));
  if (!c.scratch) return out_of_memory();
  if (f->packs_first_alone) f->method->pack(&job, c.first_task++, c.scratch);
  pool_for(pool, pack_constant_task, &c, f->pack_tasks - c.first_task);
  memory_release(allocator, c.scratch);
  return NULL;
}

/* The layout is hashed as bytes. Its padding is zeroed, and a difference there would only cause the
 * weights to be packed again. */
static uint64_t layout_digest(const filter *f) {
  const char *kernel = f->gemm ? f->gemm->name : "";
  return checksum(
      &f->layout, sizeof f->layout,
      checksum(f->method->name, strlen(f->method->name), checksum(kernel, strlen(kernel), 0)));
}

/* Weights that hold their own headers cannot be shared. */
static bool may_share(const filter *a, const filter *b) {
  return a && b->headers_size && a->method == b->method && a->gemm == b->gemm &&
         memcmp((const char *)&a->layout, (const char *)&b->layout, sizeof a->layout) == 0;
}

ulna_status pack_filter(const compile_request *request, const layer_call *call,
                        const filter *earlier, filter *f) {
  bool shared = may_share(earlier, f);
  packed_buffer panels = {shared ? (char *)earlier->weights : NULL}, headers;
  if (!shared) TRY(request->buffer(request->user, f->weights_size, layout_digest(f), &panels));
  TRY(request->buffer(request->user, f->headers_size, f->epilogue.kind, &headers));
  f->weights = panels.bytes;
  f->headers = headers.bytes;
  return headers.filled ? NULL
                        : pack_now(request, (packing){.filter = f,
                                                      .call = call,
                                                      .weights = panels.bytes,
                                                      .headers = headers.bytes,
                                                      .has_weights = shared});
}

/* The filter that was last packed from some data. */
typedef struct packed_data {
  const network *network;
  ulna_type type;
  uint64_t zero_points; /* their checksum */
  const filter *filter;
} packed_data;

/* The signatures of a decoder have separate tensors with the same data. If `*earlier` is NULL, this
 * sets it to the filter that another signature packed from equal weights, if any. It also records
 * `f` for later signatures. */
static ulna_status find_in_signatures(const compile_request *request, const layer_call *call,
                                      const filter *f, const filter **earlier) {
  const tensor *weights = input_of(call, 1);
  const ulna_quantization *q = &weights->quantization;
  const void **memo = &request->memo(request->user, call->layer->inputs[1])[MEMO_OF_FILTER];
  packed_data *own = REGION_NEW(request->region, packed_data, 1);
  if (!own) return out_of_memory();
  *own = (packed_data){.network = call->network, .type = weights->type, .filter = f};
  if (q->zero_points)
    own->zero_points = checksum(q->zero_points, q->count * sizeof *q->zero_points, 0);
  const packed_data *other = *memo;
  if (!*earlier && other && other->network != own->network && other->type == own->type &&
      other->zero_points == own->zero_points)
    *earlier = other->filter;
  *memo = own;
  return NULL;
}

ulna_status pack_constants(const compile_request *request, const layer_call *call, void **packed) {
  const tensor *weights = input_of(call, 1), *bias = input_of(call, 2);
  if (!weights->data || !ulna_tensor_count(weights) || (bias && !bias->data) ||
      multiplies_words(call))
    return NULL;
  filter *f = *packed = REGION_NEW(request->region, filter, 1);
  if (!f) return out_of_memory();
  TRY(filter_choose(call, request->cpu, request->float16 ? WEIGHTS_LOOSE : WEIGHTS_CONSTANT, f));
  REQUIRE(!bias || ulna_tensor_count(bias) == f->groups * f->layout.merged * f->layout.outputs,
          "the bias has shape %s, which does not fit the weights", shape_text(&bias->shape).text);
  const void **memo = &request->memos[call->layer->inputs[1]];
  const filter *earlier = *memo;
  if (f->arithmetic == PRODUCT_ROUNDED && !gemm_is_float(f->layout.type) &&
      call->network->module->signatures.count > 1)
    TRY(find_in_signatures(request, call, f, &earlier));
  TRY(pack_filter(request, call, earlier, f));
  if (f->method->pack_more) TRY(f->method->pack_more(request, call, earlier, f));
  *memo = f;
  /* The values of integer weights bound their sums, and so help to choose the filter. */
  if (f->arithmetic != PRODUCT_REAL) request->consumed(request->user, call->layer->inputs[1]);
  else TRY(request->replaced(request->user, call->layer->inputs[1]));
  if (bias) request->consumed(request->user, call->layer->inputs[2]);
  return NULL;
}

typedef struct packing_args {
  packing job;
  size_t units, tasks;
} packing_args;

static void packing_task(const void *args, size_t task, void *scratch) {
  const packing_args *a = args;
  for (size_t i = part_start(a->units, a->tasks, task);
       i < part_start(a->units, a->tasks, task + 1); i++)
    a->job.filter->method->pack(&a->job, i, scratch);
}

static bool is_packed(const layer_call *call, int input) {
  (void)call;
  return input > 0;
}

void schedule_packing(schedule *s, const layer_call *call, stage *into) {
  const filter *f = into->filter;
  size_t units = f->pack_tasks, tasks = schedule_tasks(s, packing_time(f), units);
  packing_args *a = schedule_step(
      s, (step){"pack", packing_task, .tasks = tasks, .scratch_size = f->pack_scratch}, sizeof *a);
  if (!a) return;
  *a = (packing_args){{f, schedule_keep_call(s, call->layer, is_packed)}, units, tasks};
  into->weights_id = schedule_temporary(s, f->weights_size);
  into->headers_id = schedule_temporary(s, f->headers_size);
  schedule_use(s, &a->job.weights, into->weights_id);
  schedule_use(s, &a->job.headers, into->headers_id);
}
