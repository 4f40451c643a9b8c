/* Networks, and the module that owns a model's networks with their variables and constants. */
#pragma once

#include "base/memory.h"
#include "base/os/file.h"
#include "graph/layer.h"

#define MAX_LAYERS 1000000 /* in one network */
#define MAX_NETWORKS 10000 /* in one module */
#define MAX_NESTING 32     /* of bodies within bodies */

typedef struct module module;
typedef LIST(ulna_id) id_list;

/* What the whole module tells about one network. */
typedef struct network_facts {
  bool repeats; /* it is the body of a loop */
  int depth;    /* of the bodies within it */
  bool reads;   /* it, or a body within it, reads a variable */
  bool writes;  /* or has an effect */
} network_facts;

/* A tensor with data is a constant. An input's open dimensions may be resized, and nothing may be
 * assumed of them. Each other tensor is made by one layer, which stands before those that use
 * it. */
typedef struct ulna_network {
  module *module;
  int32_t index; /* in the module */
  LIST(tensor) tensors;
  LIST(layer) layers;
  id_list inputs, outputs; /* an output may be any tensor, and may stand twice */
  network_facts facts;     /* as module_prune last found them */
} network;

/* What a file says of an input or output beyond its tensor. */
typedef struct port_note {
  ulna_id id;
  const char *alias, *labels;
  bool has_shape; /* the shape to report and to start with, where the tensor's own is more open */
  ulna_shape shape;
  bool has_scaling;
  ulna_pixel_scaling scaling;
  dimension_names dimensions;
} port_note;

/* A network that callers can run. The first is networks[0]. */
typedef struct signature {
  const char *name;
  int32_t network;
  LIST(port_note) notes;
} signature;

/* A file that a module was read from; see sources.h. */
typedef struct source_file {
  const char *path;  /* absolute */
  file_view mapping; /* only the stamp, if it is not mapped */
} source_file;

struct module {
  region region; /* holds the module, and all of it but large constants */
  ulna_runtime *runtime;
  LIST(network *) networks;
  LIST(signature) signatures;
  LIST(tensor) variables; /* each with its first value, or with no data for zeros */
  LIST(ulna_metadata) metadata;
  LIST(source_file) files;
  bool maps_files;    /* and does not copy them, as while a model loads */
  bool is_from_saved; /* its file is a .ulna file, which saving may refresh */
  LIST(struct owned_block {
    void *memory;
    size_t size;
  }) blocks;           /* see module_allocate */
  size_t folding_left; /* the work that network_fold may still do; see work.h */
};

/* ---- Modules ---- */

/* Starts with one empty network and one signature for it. */
ULNA_MUST_CHECK ulna_status module_create(const ulna_allocator *allocator, ulna_runtime *runtime,
                                          module **created);
void module_destroy(module *m);
/* A copy that can be edited. It borrows the data of constants and variables, and owns the rest. */
ULNA_MUST_CHECK ulna_status module_clone(const module *source, const ulna_allocator *allocator,
                                         ulna_runtime *runtime, module **clone);
ULNA_MUST_CHECK ulna_status module_add_network(module *m, network **added);
/* Copies the description and borrows the data. */
ULNA_MUST_CHECK ulna_status module_add_variable(module *m, const tensor *t, int32_t *index);

/* Puts it in the note of a signature's input, which is added if there is none. */
ULNA_MUST_CHECK ulna_status module_set_scaling(module *m, signature *s, ulna_id input,
                                               const ulna_pixel_scaling *scaling);

/* Copies both texts. */
ULNA_MUST_CHECK ulna_status module_add_metadata(module *m, text key, text value, bool is_standard);

/* Allows the folding that this many more bytes of weights may need. */
void module_allow_folding(module *m, size_t bytes);

/* Memory for a constant, as from memory_allocate. The module owns it. */
void *module_allocate(module *m, size_t size);
/* Frees the large allocations that no tensor or variable points into. */
void module_collect(module *m);

/* NULL if there is no such network. */
static inline network *network_body(const network *net, int32_t index) {
  const module *m = net->module;
  return index >= 0 && (size_t)index < m->networks.count ? m->networks.items[index] : NULL;
}

/* ---- Networks ---- */

/* Valid until a tensor is added. */
static inline tensor *tensor_at(const network *net, ulna_id id) { return &net->tensors.items[id]; }

static inline layer_call network_call(const network *net, const layer *l) {
  return (layer_call){
      .layer = l, .params = &l->params, .network = net, .tensors = net->tensors.items};
}

/* Checks the tensor unless its type is unset, copies its name and quantisation, and borrows its
 * data. NULL adds a blank tensor for a layer to fill in. */
ULNA_MUST_CHECK ulna_status network_add_tensor(network *net, const tensor *t, ulna_id *id);

/* Checks a layer, infers its outputs and appends a copy. The outputs are tensors that were added
 * beforehand and that nothing else makes. */
ULNA_MUST_CHECK ulna_status network_add_layer(network *net, const layer *l);

ULNA_MUST_CHECK ulna_status network_push_id(network *net, id_list *list, ulna_id id);

/* True if the layer's outputs can be computed now, within the module's allowance of work, and
 * need at most `limit` bytes. */
bool network_can_fold(const network *net, const layer *l, size_t limit);
/* Computes them with the reference, which makes them constants. The caller drops the layer. */
ULNA_MUST_CHECK ulna_status network_fold(network *net, const layer *l);

/* ---- Copying descriptions into a region. The data of constants is always borrowed. ---- */

ULNA_MUST_CHECK ulna_status copy_tensor(region *r, const tensor *source, tensor *copy);
ULNA_MUST_CHECK ulna_status copy_layer(region *r, const layer *source, layer *copy);
/* Into a module that has nothing yet. */
ULNA_MUST_CHECK ulna_status copy_module(module *copy, const module *source);
