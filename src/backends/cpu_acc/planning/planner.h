/* What CpuAcc's layer families share: their table rows, and the planner that calls them. */
#pragma once

#include "backends/backend.h"

/* What a network's partitions share. The lists give a layer's position for each tensor, or -1. */
typedef struct tensor_index {
  int32_t *maker, *first_reader, *joiner;
  const void **memos;
} tensor_index;

typedef struct planner {
  schedule *s;
  const partition *partition;
  const cpu_info *cpu;
  bool computes_halves;                /* as its backend does */
  size_t position;                     /* of the layer being planned, among the network's layers */
  const struct acc_layer *const *rows; /* for each of the partition's layers */
  void *const *packed;                 /* likewise */
  const layer **absorber; /* likewise: the earlier layer whose steps do its work, or NULL */
  const tensor_index *index;
  const struct quantized_input *quantized; /* see products/dynamic_quantization.c */
  const struct rounded_groups *rounded;    /* see blocks/product.c */
} planner;

/* Appends a layer's steps. It is not called if all outputs are empty; inputs may be. */
typedef ulna_status layer_planner(planner *p, const layer_call *call);
/* For layers whose reference is as quick as their work allows. It keeps the partition whole. */
layer_planner plan_reference;

/* How CpuAcc runs one kind of layer. */
typedef struct acc_layer {
  layer_kind kind;
  layer_planner *plan;
  /* NULL, or the reason that CpuAcc cannot run this layer. May be NULL. */
  const char *(*declines)(const layer_call *call);
  /* Prepares constants once for all plans. `call` holds the hinted shapes. May be NULL. */
  ulna_status (*pack)(const compile_request *request, const layer_call *call, void **packed);
  /* Whether the steps of this layer can read that input strided; see placement.h. May be NULL. */
  bool (*takes_strided)(const planner *p, const layer *l, int input);
  unsigned traits; /* if set, the row serves every kind that has one of them and no earlier row */
} acc_layer;

/* ---- Fusing ---- */

/* The layer that makes the tensor, if it is in this partition; else NULL. */
const layer *planner_maker(const planner *p, ulna_id id);
/* The layer whose steps do this one's work, or NULL. */
const layer *planner_absorber(const planner *p, const layer *l);
/* The first layer to read the tensor, and the last Concat to, if in this partition; else NULL. */
const layer *planner_reader(const planner *p, ulna_id id);
const layer *planner_joiner(const planner *p, ulna_id id);
/* That first layer, unless it is absorbed. */
const layer *planner_first_reader(const planner *p, ulna_id id);
/* The same, but only if nothing else reads the tensor, so that it need not be stored. */
const layer *planner_only_reader(const planner *p, ulna_id id);
/* True if the steps of earlier layers leave the tensor ready to read. */
bool planner_is_ready(const planner *p, ulna_id id);
/* Takes on a later layer's work, so that it gets no step of its own. */
void planner_absorb(planner *p, const layer *l);
/* What `pack` made for a layer of this partition. */
const void *planner_packed(const planner *p, const layer *l);
bool planner_takes_strided(const planner *p, const layer *l, int input);
