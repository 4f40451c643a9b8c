/* A convolution method: one way to pack and apply a filter. Those in methods/ implement this, and
 * no other code asks which of them it has. */
#pragma once

#include "backends/backend.h"
#include "backends/cpu_acc/products/filter.h"

struct pipeline;
struct stage;
struct stage_job;

/* A job of `pack_tasks` tasks. */
typedef struct packing {
  const filter *filter;
  const layer_call *call; /* with the data of the weights and bias */
  char *weights, *headers;
  bool has_weights; /* they are packed already, and only the headers are not */
} packing;

typedef struct conv_method {
  const char *name;
  bool is_channelwise; /* an output channel reads only the same channel of the input */
  bool ends_pipeline;
  /* `f` describes the layer's window and arithmetic. If the method suits it, this lays it out and
   * returns true. Otherwise it may leave anything there. */
  bool (*applies)(const layer_call *call, weights_kind weights, filter *f);
  /* The vector operations for one output pixel. */
  double (*cost)(const filter *f);
  void (*pack)(const packing *job, size_t task, void *scratch);
  /* Packs whatever else constant weights need. `earlier` has the same weights, or is NULL. This
   * may be NULL. */
  ulna_status (*pack_more)(const compile_request *request, const layer_call *call,
                           const filter *earlier, filter *f);
  /* Works out where the taps lie, once the strides of the stage's input are known. */
  void (*prepare)(struct stage *s, schedule *into);
  /* The working memory for a rectangle of this size. It may be NULL. */
  size_t (*work_size)(const filter *f, size_t rows, size_t width);
  void (*run)(const struct pipeline *p, const struct stage *s, const struct stage_job *job);
  /* Makes one GEMM call, for a method whose `run` is matrices_run. */
  void (*multiply)(const struct stage *s, const struct stage_job *job, gemm_call *call);
} conv_method;

extern const conv_method sliding_method, depthwise_method, winograd_method, narrow_method,
    weight_only_method, bfloat16_method, fixed_method, crossed_method, direct_method;
