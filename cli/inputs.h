/* From the files on the command line to a model's input tensors. */
#pragma once

#include "files.h"
#include "session.h"

typedef enum missing_inputs { MISSING_REFUSED, MISSING_RANDOM } missing_inputs;

/* The FILE of an operand NAME=FILE. Any other is a path as it stands, as is one that exists. */
const char *operand_path(const char *operand);

/* Gives one tensor for each of the signature's inputs. Notes go to standard error. */
ULNA_MUST_CHECK ulna_status inputs_read(const options *o, const session *s, missing_inputs missing,
                                        ulna_tensor **tensors);

bool is_picture(bytes file);
/* Gives upright 8-bit RGB or grey pixels. A picture with transparent parts is laid over white. */
ULNA_MUST_CHECK ulna_status picture_decode(bytes file, ulna_frame *frame, bool *was_transparent);
/* Fills `tensor`, which starts as the port's, from a PNG or JPEG. Open sizes become the picture's.
 */
ULNA_MUST_CHECK ulna_status input_from_picture(const options *o, const ulna_port *port, bytes file,
                                               ulna_tensor *tensor);
