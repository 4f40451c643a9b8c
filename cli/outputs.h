/* Showing the results of a run. */
#pragma once

#include "labels.h"
#include "session.h"

/* Without `given` labels, each output uses its own from the model's metadata. */
ULNA_MUST_CHECK ulna_status outputs_print(const options *o, const session *s, labels given);
