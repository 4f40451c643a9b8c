/* A model: a module with a compiled routine for each of its networks. */
#pragma once

#include "formats/ulna/container.h"
#include "runtime/compile/routine.h"
#include "runtime/shared/budget.h"
#include "runtime/shared/runtime.h"

struct ulna_model {
  ulna_allocator allocator; /* the runtime's, or the budget's */
  budget budget;
  ulna_options options;  /* whose `backends` and `overridden` are not kept */
  ulna_runtime *runtime; /* its own, if the options have none */
  backend_list backends;
  const backend *remote; /* the first of them that has buffers, or NULL */
  bool is_precompiled;
  module *module;
  region packed; /* what the backends compile */
  ulna_signature *signatures;
  dimension_names **dimensions; /* for each signature: of its inputs, and then its outputs */
  routine *routines;            /* for each network */
};

/* A model with no module yet. It takes the network's runtime, if any, unless the options name one.
 * `*model` is the caller's to destroy even after an error. */
ULNA_MUST_CHECK ulna_status model_start(const ulna_options *options, const network *net,
                                        ulna_model **model);

/* Prunes the model's module, describes its ports and, if `optimizes`, runs the passes. */
ULNA_MUST_CHECK ulna_status model_prepare(ulna_model *model, bool optimizes, region *scratch);

/* Describes the signatures. Passes may renumber tensors, so this comes before them. */
ULNA_MUST_CHECK ulna_status model_describe_ports(ulna_model *model, region *scratch);

/* The passes leave the module's notes behind. This makes them anew from the ports. */
ULNA_MUST_CHECK ulna_status model_renew_notes(const ulna_model *model);

/* `index` counts a signature's inputs, and then its outputs. */
typedef struct port_place {
  bool is_found;
  size_t signature, index;
} port_place;

port_place port_place_of(const ulna_model *model, const ulna_port *port);
/* NULL if the port is not one of the model's. */
const dimension_names *port_dimensions(const ulna_model *model, const ulna_port *port);

/* For each network, its tensors with the shapes that the declared inputs make likely. */
ULNA_MUST_CHECK ulna_status model_hints(const ulna_model *model, region *scratch, tensor ***hints);

/* Orders the layers, gives each to a backend, and makes the routines. */
ULNA_MUST_CHECK ulna_status model_assign(ulna_model *model, tensor *const *hints, region *scratch);
/* The backend that a layer was given to, or NULL. */
const backend *backend_of(const backend_list *backends, const layer *l);

/* Where packed weights come from. If this is zeroed, the backends fill fresh memory. */
typedef struct packed_store {
  uint64_t layout; /* a checksum of all that arranged the buffers so far */
  container *file; /* whose blocks fill them: in place if it trusts its data, else as copies */
  size_t next_block;
  region *record; /* holds the lists below, for saving */
  LIST(packed_buffer) buffers;
  LIST(const void *) replaced; /* a constant's data, for each read that only filled buffers */
} packed_store;

/* Assigns backends, makes the routines and packs the weights. The model then depends on no memory
 * but its own and a file that the store maps. */
ULNA_MUST_CHECK ulna_status model_compile(ulna_model *model, packed_store *store, region *scratch);

/* Names the build, CPU level and options that a model is compiled for. NULL on failure. */
const char *model_target(const ulna_model *model, region *r);

/* Fills the model's fresh module and sets `is_precompiled`, if the .ulna file has a part that fits.
 * Otherwise the model's module and packed weights are left to be thrown away, and only a lack of
 * memory is an error. */
ULNA_MUST_CHECK ulna_status model_load_precompiled(ulna_model *model, const file_view *file,
                                                   region *scratch);
