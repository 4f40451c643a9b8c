/* Ports: inputs and outputs that are kernel arguments of their own instead of parts of the arena. A
 * run can then bind the caller's memory to them, and copy nothing. */
#include "backends/gpu_acc/planner.h"

typedef struct buffer_port {
  gpu_transfer *transfer; /* NULL if the buffer stays in the arena */
  size_t number;          /* among the inputs and then the outputs */
  size_t transfers;
} buffer_port;

size_t gpu_most_ports(gpu_kernel kernel) {
  enum { POINTER = 8, OTHER_POINTERS = 5 }; /* three buffers, local memory and an image */
  size_t room = (GPU_ARGUMENT_BYTES - gpu_kernel_args_size(kernel)) / POINTER - OTHER_POINTERS;
  return MIN(room, GPU_MOST_PORTS);
}

/* Finds or adds the launch's port for this transfer. Returns SIZE_MAX if there is no room. */
static size_t argument_for(gpu_launch *l, size_t number) {
  for (size_t i = 0; i < l->port_count; i++)
    if (l->ports[i] == number) return i;
  if (l->port_count == gpu_most_ports(l->kernel)) return SIZE_MAX;
  l->ports[l->port_count] = number;
  return l->port_count++;
}

/* A buffer can be a port if exactly one transfer uses it, and that transfer covers all of it. */
static void find_candidates(const gpu_planner *p, buffer_port *ports) {
  size_t inputs = 0, outputs = p->inputs.count;
  for (const struct gpu_use *use = p->uses.items; use < LIST_END(&p->uses); use++) {
    gpu_transfer *t = use->transfer;
    if (!t) continue;
    buffer_port *port = &ports[use->buffer];
    bool is_whole = t->size && t->size == p->buffers.items[use->buffer];
    port->transfer = !port->transfers++ && is_whole ? t : NULL;
    if (!t->is_output) port->number = inputs++;
    /* Outputs that are constants are not among the uses, so their numbers are skipped. */
    while (t->is_output && p->outputs.items[outputs - p->inputs.count] != t) outputs++;
    if (t->is_output) port->number = outputs;
  }
}

void gpu_choose_ports(gpu_planner *p) {
  buffer_port *ports = gpu_array(p, p->buffers.count, sizeof *ports);
  if (p->failure) return;
  find_candidates(p, ports);
  struct gpu_use *uses = p->uses.items, *end = uses + p->uses.count;
  for (const struct gpu_use *use = uses; use < end; use++) {
    buffer_port *port = &ports[use->buffer];
    if (use->launch && port->transfer &&
        (!use->form || argument_for(use->launch, port->number) == SIZE_MAX))
      port->transfer = NULL;
  }
  for (size_t i = 0; i < p->launches.count; i++) p->launches.items[i]->port_count = 0;
  p->uses.count = 0;
  for (const struct gpu_use *use = uses; use < end; use++) {
    const buffer_port *port = &ports[use->buffer];
    if (!port->transfer) {
      uses[p->uses.count++] = *use;
      continue;
    }
    port->transfer->is_port = true;
    p->buffers.items[use->buffer] = 0;
    if (use->form)
      *use->form |= (unsigned)(GPU_FIRST_PORT + argument_for(use->launch, port->number))
                    << GPU_SPACE_SHIFT;
  }
}
