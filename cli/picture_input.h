/* From a PNG or JPEG to a model's input. */
#pragma once

#include "files.h"
#include "options.h"

/* Fills `tensor`, which starts as the port's. Its open sizes become the picture's. */
ULNA_MUST_CHECK ulna_status input_from_picture(const options *o, const ulna_port *port, bytes file,
                                               ulna_tensor *tensor);
