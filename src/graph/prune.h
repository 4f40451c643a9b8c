/* Dropping what nothing needs, and checking what is left. */
#pragma once

#include "graph/network.h"

/* Makes a module ready to optimise or compile, whatever edits it has been through: refuses cycles
 * and deep nesting, sweeps each network, empties those that nothing calls, and finds all shapes
 * and facts afresh. */
ULNA_MUST_CHECK ulna_status module_prune(module *m, region *scratch);

/* Drops the layers, and the data of the constants, that neither an output nor an effect needs. */
ULNA_MUST_CHECK ulna_status network_sweep(network *net);

/* What a layer does with variables, itself or in its bodies, and how deep those are. */
network_facts layer_facts(const network *net, const layer *l);
