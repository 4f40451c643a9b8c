/* Choosing microkernels for keys and values, and packing those as weights. */
#include "backends/cpu_acc/attention/gemms.h"

#include <string.h>

#include "backends/cpu_acc/gemm/pack.h"

gemm_choice choose_gemm(const cpu_info *cpu, gemm_problem problem) {
  const gemm_microkernel *unit = gemm_select_unit(cpu, problem);
  return (gemm_choice){unit ? unit->unit.partner : gemm_select(cpu, problem), unit};
}

size_t choice_work_size(const cpu_info *cpu, gemm_choice choice, gemm_problem problem) {
  size_t size =
      MAX(gemm_work_size(choice.core, problem), gemm_work_size(choice.matrix_unit, problem));
  return MAX(gemm_pack_scratch(cpu, problem.k_words), size);
}

static void read_column(const void *owner, size_t column, char *to) {
  const strided_weights *w = owner;
  for (size_t i = 0; i < w->k; i++)
    memcpy(to + i * sizeof(float), w->data + i * w->k_stride + column * w->n_stride, sizeof(float));
}

void pack_strided(const cpu_info *cpu, gemm_choice choice, strided_weights from, float *panels,
                  char *work) {
  gemm_weights weights = {.cpu = cpu,
                          .kernel = choice.core,
                          .runs = 1,
                          .k_words = from.k,
                          .read_column = read_column,
                          .owner = &from,
                          .data = from.data,
                          .k = from.k,
                          .k_stride = from.k_stride,
                          .n_stride = from.n_stride};
  gemm_pack(&weights, from.n, (char *)panels, NULL, work);
}
