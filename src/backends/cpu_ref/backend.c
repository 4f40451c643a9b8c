/* CpuRef: runs each layer's reference, one after the other. */
#include "backends/backend.h"

static const char *describe(const cpu_info *cpu) {
  (void)cpu;
  return "plain C on one thread; the oracle for the other backends";
}

static const char *declines(const backend *self, const layer_call *call) {
  (void)self;
  (void)call;
  return NULL;
}

static ulna_status plan(const partition *p, const void *compiled, schedule *s) {
  (void)compiled;
  for (size_t i = p->first; i < p->end; i++) {
    s->layer = &p->network->layers.items[i];
    TRY(layer_blame(s->layer, schedule_reference(s, s->layer)));
  }
  return NULL;
}

static ulna_status run_directly(layer_call *call, const direct_request *request) {
  (void)request;
  return layer_run_reference(call);
}

const backend cpu_ref_backend = {"CpuRef", describe, declines, .plan = plan,
                                 .run_directly = run_directly};
