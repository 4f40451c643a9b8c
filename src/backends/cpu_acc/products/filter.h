/* A filter: how the weights of one Conv, TransposedConv or MatMul are laid out and applied.
 *
 * All three run as a two-dimensional convolution. A MatMul has a window of one pixel. A window's
 * depth goes into the channels. A packed pixel may have several phases, each a pixel of the layer's
 * output: that is how a TransposedConv runs, and how a Conv with few outputs fills its vectors. */
#pragma once

#include "backends/cpu_acc/gemm/microkernel.h"
#include "backends/cpu_acc/kernels/depthwise.h"
#include "backends/cpu_acc/kernels/scaled.h"
#include "backends/cpu_acc/kernels/staging.h"
#include "backends/cpu_acc/kernels/weight_only.h"

/* One spatial axis. Packed tap t of phase p is the layer's tap
 * (origin + t * tap_step + p * phase_step) / divisor, or zero if there is no such tap. */
typedef struct tap_map {
  size_t size; /* the layer's taps */
  size_t taps, phases;
  size_t stride, dilation; /* of the packed window, in input pixels */
  ptrdiff_t origin, tap_step, phase_step, divisor;
} tap_map;

/* The layer's tap that a packed one holds, if any. */
static inline bool find_tap(const tap_map *axis, size_t phase, size_t tap, size_t *found) {
  ptrdiff_t at =
      axis->origin + (ptrdiff_t)tap * axis->tap_step + (ptrdiff_t)phase * axis->phase_step;
  *found = (size_t)(at / axis->divisor);
  return at >= 0 && at % axis->divisor == 0 && *found < axis->size;
}

/* With the method and the microkernel, all that decides the bytes of the packed weights, so that
 * layers can share them. */
typedef struct filter_layout {
  gemm_type type;
  tap_map axes[MAX_SPATIAL_RANK];
  size_t inputs, outputs;                /* of each of the layer's groups */
  size_t element_stride, channel_stride; /* in the layer's weights */
  /* A matrix serves one group, several that are `merged`, or one entry of a MatMul's batch. */
  size_t matrices, merged;
  size_t channels, columns;         /* that a matrix reads of each pixel, and that it makes */
  size_t runs, run_length, k_words; /* a run has so many elements, in so many words */
  size_t panel_rows;
  size_t matrix_size; /* in bytes; the columns' sums follow integer panels */

  /* Each of the rest belongs to one method. */
  bool drops_runs; /* each run is a tap, and a panel leaves out those that none of its phases has */
  weight_only_format weight_only;
  size_t form, chunks; /* of Winograd's tiles, as in a winograd_call */
  scaled_form scaled;
  size_t scaled_k;              /* the words in each part of K, if products are scaled */
  size_t width, period, planes; /* of depthwise blocks */
  quad_order order;
} filter_layout;

typedef struct filter {
  const struct conv_method *method;
  const gemm_microkernel *gemm;        /* NULL if the method uses none */
  const gemm_microkernel *matrix_unit; /* for large calls, if `gemm` is its partner; or NULL */
  const cpu_info *cpu;
  filter_layout layout;
  product_arithmetic arithmetic;
  epilogue epilogue;
  size_t groups;       /* of a pixel's channels, each with its matrix */
  size_t fold;         /* a Conv's phases along the width */
  size_t replicas;     /* a depthwise filter's outputs for each input, which it reads that often */
  bool long_sums;      /* they may not fit 32 bits */
  bool pairs_fit;      /* as in a gemm_problem */
  int32_t weight_zero; /* that GEMM_I8 weights still carry */

  /* The input, after any dynamic quantisation, and what the kernels want it turned into. */
  size_t input_size, staged_size;
  conversion conversion;
  uint8_t flip;
  int32_t input_zero; /* as staged; with dynamic quantisation it is known only when running */

  /* What the method asks of a pipeline. */
  struct {
    size_t outputs, taps; /* it makes so many at once, as if its window had so many; or 0 */
  } tiles[MAX_SPATIAL_RANK];
  size_t slice_unit;     /* threads share out its channels in multiples of this */
  size_t band_unit;      /* a band of a one-pixel window should be a multiple of so many pixels */
  size_t fewest_pixels;  /* in a band, to repay fetching the weights */
  bool joins_pixels;     /* it is quickest on pixels that follow each other with no gap */
  bool straddles_pixels; /* its vectors run on from one output pixel into the next */
  bool reads_ahead;      /* it may read past its input's last element */
  bool takes_addend;

  size_t header_stride, weights_size, headers_size;
  size_t pack_tasks, pack_scratch;
  bool packs_first_alone;        /* the first task must end before the others begin */
  const char *weights, *headers; /* NULL unless they are constant */
  /* For float Winograd: the factors of its guard, and the filter for the tiles that fail it. */
  const float *guard;
  const struct filter *direct;
} filter;

/* Whether it is packed, and no step has to quantise or repeat its input first. */
static inline bool filter_reads_as_given(const filter *f) {
  return f && f->arithmetic != PRODUCT_ROUNDED && f->replicas == 1;
}

static inline bool filter_has_halves(const filter *f) { return f->layout.type == GEMM_F16; }
static inline size_t filter_lanes(const filter *f) { return gemm_lanes(f->cpu, f->layout.type); }

static inline size_t filter_phases(const filter_layout *l) {
  return l->axes[DEPTH].phases * l->axes[HEIGHT].phases * l->axes[WIDTH].phases;
}

/* Why CpuAcc cannot run the layer, or NULL. It may find a reason only once the shapes are known. */
const char *filter_declines(const layer_call *call);

/* Only constant weights take the layouts that cost more to pack. Loose ones are constant, and the
 * float16 option lets their products lose precision. */
typedef enum weights_kind { WEIGHTS_PLAIN, WEIGHTS_CONSTANT, WEIGHTS_LOOSE } weights_kind;

/* The weights' shape is known and not empty. The input's shape is a hint. */
ULNA_MUST_CHECK ulna_status filter_choose(const layer_call *call, const cpu_info *cpu,
                                          weights_kind weights, filter *f);
