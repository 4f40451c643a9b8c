/* The execution provider of one session. */
#pragma once

#include "provider/host.h"

typedef struct provider {
  OrtEp base;
  const OrtApi *api;
  const OrtLogger *logger;
  ulna_options options; /* with the runtime that all the session's partitions share */
  region region;
} provider;

void provider_log(const provider *p, ulna_log_level level, const char *message);

/* Tells ONNX Runtime which of a graph's nodes make each partition. */
ULNA_MUST_CHECK ulna_status provider_claim(const provider *p, const OrtGraph *graph,
                                           OrtEpGraphSupportInfo *claims, region *scratch);

/* Compiles the partition `graph`, which ONNX Runtime has replaced with the node `fused`. */
ULNA_MUST_CHECK ulna_status kernel_create(const provider *p, const OrtGraph *graph,
                                          const OrtNode *fused, OrtNodeComputeInfo **created);
void kernel_destroy(OrtNodeComputeInfo *info);
