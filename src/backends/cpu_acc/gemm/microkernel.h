/* GEMM microkernels, described as data. src/backends/cpu_acc/kernels.cmake lists them. */
#pragma once

#include "backends/cpu_acc/kernels/gemm.h"

/* The GEMMs that a microkernel is chosen for. */
typedef struct gemm_problem {
  gemm_type type;
  size_t m; /* a hint, or 0 */
  size_t runs, k_words;
  size_t n,
      threads;    /* only for a matrix unit: the columns, and the threads that multiply at once */
  bool pairs_fit; /* the layer suits a microkernel that `pairs_products` */
} gemm_problem;

typedef struct gemm_microkernel {
  const char *name;
  cpu_features features; /* that it needs */
  gemm_type type;
  bool unsigned_input; /* for GEMM_I8, whose weights are always signed */
  bool pairs_products; /* it adds two products of bytes in 16 bits, so it needs `pairs_fit` */
  size_t lanes;        /* panels are whole vectors of so many columns */
  /* A full tile's rows and columns, and the words of K that it takes at once. N is also the width
   * of a panel. */
  struct {
    size_t m, n, k;
  } tile;
  /* Vector operations for one vector of sums: for each word of K, and to start and store it. */
  struct {
    double word, overhead;
  } cost;
  void (*multiply)(const gemm_call *call);

  /* The rest may be NULL or 0. This reorders a packed panel in place, for calls of this shape. */
  void (*arrange)(char *panel, size_t row_size, size_t runs, size_t k_words);
  /* The bytes of `work` that a call needs to pack its input in. */
  size_t (*work_size)(const gemm_problem *problem);
  /* For floats: the most words of K that one call should take, if the cache allows as many. */
  size_t block_k;

  /* For a microkernel that runs on a matrix unit. Its costs are in vector
   * operations too. */
  struct {
    const struct gemm_microkernel *partner; /* it runs on the core, and reads the same panels */
    const char *mark;                       /* that a profile adds to its steps */
    size_t sharers;                         /* the cores that one unit serves */
    double packing, call;                   /* for each word of the input, and for each call */
  } unit;
} gemm_microkernel;

/* All that this build has, and then NULL. */
extern const gemm_microkernel *const gemm_microkernels[];

/* The cheapest that the core runs. NULL if it has none of that type, which is never so for GEMM_F32
 * and GEMM_I16. */
const gemm_microkernel *gemm_select(const cpu_info *cpu, gemm_problem problem);
#define LONG_K_WORDS 1024
/* The one for a long K, where little else is known. */
const gemm_microkernel *gemm_select_type(const cpu_info *cpu, gemm_type type);
/* In vector operations, for one vector of sums. */
double gemm_cost(const gemm_microkernel *kernel, const gemm_problem *problem);
/* The microkernel for the CPU's matrix unit, if that beats all of the core's; or NULL. Weights are
 * then packed for its partner, and each call takes whichever of the two is cheaper. */
const gemm_microkernel *gemm_select_unit(const cpu_info *cpu, gemm_problem problem);
/* The cost of that choice beside the core's cheapest: 1 if there is none. */
double gemm_unit_share(const cpu_info *cpu, gemm_problem problem);
/* What such a microkernel saves on its partner's gemm_cost, or 0. `kernel` may be NULL. */
static inline double gemm_unit_saving(const gemm_microkernel *kernel, gemm_problem problem) {
  if (!kernel || !problem.m) return 0;
  double saving = gemm_cost(kernel->unit.partner, &problem) - gemm_cost(kernel, &problem);
  return MAX(saving, 0);
}

static inline bool gemm_repays_unit(const gemm_microkernel *kernel, const gemm_call *g,
                                    size_t threads) {
  return gemm_unit_saving(kernel, (gemm_problem){.m = g->m,
                                                 .runs = g->runs,
                                                 .k_words = g->k_words,
                                                 .n = g->n,
                                                 .threads = threads}) > 0;
}

static inline size_t gemm_work_size(const gemm_microkernel *kernel, gemm_problem problem) {
  return kernel && kernel->work_size ? round_up(kernel->work_size(&problem), CACHE_LINE) : 0;
}
