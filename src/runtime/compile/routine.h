/* A routine: a network cut into phases, which run one after the other.
 *
 * Most networks are one segment: layers whose shapes all follow from what the segment imports, so
 * that they can be planned together. A cut is made only where a shape depends on data, and around
 * the layers that the runtime runs itself. Tensors pass between phases in numbered slots. */
#pragma once

#include "backends/backend.h"

typedef enum layer_role {
  ROLE_BACKEND, /* a backend runs it */
  ROLE_PLANNED, /* it depends on shapes alone, and is computed while planning */
  ROLE_DIRECT,  /* a phase of its own that is never planned, as when its shapes follow its data */
  ROLE_CONTROL, /* a phase of its own that calls bodies or uses a variable */
} layer_role;

/* Some of a routine's outputs, with a bit for each. Those from the 63rd on share a bit. The last
 * bit stands for effects, such as on variables, which no run leaves out. */
typedef uint64_t output_set;
#define EFFECTS ((output_set)1 << 63)
static inline output_set output_bit(size_t index) { return (output_set)1 << MIN(index, 62); }

/* One backend's run of layers in a segment. */
typedef struct compiled_part {
  const backend *backend;
  partition partition;
  void *compiled;
} compiled_part;

/* A phase's layers as a network of their own. Its inputs and outputs are the phase's. */
typedef struct segment {
  network net;          /* the backends' layers, and then the planned ones */
  size_t backend_count; /* of layers */
  int32_t *order;       /* the layers' positions, each after those that it reads */
  ulna_id *origins;     /* for each tensor, its id in the whole network */
  bool *captures;       /* for each input, whether a plan depends on its values too */
  bool *exposes;        /* for each output, whether it may lie in the caller's memory */
  output_set *feeds;    /* for each output, the routine's outputs that need it */
  LIST(compiled_part) parts;
} segment;

typedef struct phase {
  layer_role role;    /* ROLE_BACKEND for a segment */
  const layer *layer; /* the first */
  segment *segment;   /* NULL for control */
  const ulna_operator *custom;
  const backend *backend;  /* of an UNPLANNED layer */
  id_list inputs, outputs; /* slots */
  id_list dying;           /* the slots that no later phase reads */
  output_set feeds;        /* the routine's outputs that need it */
} phase;

/* Where a slot's value may lie. */
typedef enum slot_home {
  HOME_HOST,
  HOME_REMOTE, /* in the model's remote backend, since nothing else touches it */
  HOME_PORT,   /* there too, if the caller binds this input or output to a buffer */
} slot_home;

typedef struct routine {
  network *net;
  LIST(phase) phases;
  id_list slots;           /* the tensor in each */
  id_list inputs, outputs; /* slots; ULNA_NONE for an input that nothing reads */
  /* For each slot: how many operands read its data, and outputs are it. */
  int32_t *readers;
  slot_home *homes; /* for each slot; NULL if all are on the host */
} routine;

static inline slot_home home_of(const routine *p, ulna_id slot) {
  return p->homes ? p->homes[slot] : HOME_HOST;
}

/* Where a layer stands in its routine. Segments have odd levels. */
typedef struct layer_place {
  layer_role role;
  int32_t level;
} layer_place;

/* Puts each network's layers in an order with few cuts, and gives their places by network. */
ULNA_MUST_CHECK ulna_status module_order(module *m, tensor *const *hints, region *scratch,
                                         layer_place ***places);

/* Sorts the layers, and their places, by a key for each. Equals keep their order. */
ULNA_MUST_CHECK ulna_status network_sort(network *net, layer_place *places, const int32_t *keys,
                                         region *scratch);

typedef enum layer_side { SIDE_EITHER, SIDE_HOST, SIDE_REMOTE } layer_side;

/* Reorders each segment's layers, so that those of one side follow each other where they can. */
ULNA_MUST_CHECK ulna_status network_group_sides(network *net, layer_place *places,
                                                const layer_side *sides, region *scratch);

/* Makes the phases of an ordered network, in its module's region. With `apart`, each layer is one,
 * and all its outputs have slots. */
ULNA_MUST_CHECK ulna_status routine_build(network *net, const layer_place *places, bool apart,
                                          region *scratch, routine *p);
/* Finds the slots that can stay in this backend's buffers. */
ULNA_MUST_CHECK ulna_status routine_find_homes(routine *p, const backend *remote, region *scratch);
