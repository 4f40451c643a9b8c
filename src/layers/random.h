/* Random layers with a generator of their own, for importers. */
#pragma once

#include "layers/emit.h"

/* Emits a Random or Multinomial layer whose state lives in a new variable. `inputs` are those after
 * the state. If both seeds are 0 the numbers differ with each load. */
ulna_id emit_seeded(emitter *e, uint64_t key, uint64_t stream, layer_kind kind,
                    const layer_params *params, const ulna_id *inputs, int input_count,
                    ulna_id out);
