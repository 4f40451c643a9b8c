/* From the files on the command line to a model's input tensors. */
#pragma once

#include "files.h"
#include "session.h"

typedef enum missing_inputs { MISSING_REFUSED, MISSING_RANDOM } missing_inputs;

/* By the signature's name, the tensor's name or the position. Gives `count` if there is none. */
size_t find_port(const ulna_port *ports, size_t count, const char *name);

/* The first of the inputs on the command line that is a folder, or NULL. */
const char *first_folder(const options *o);
/* The options with each such folder replaced by its file that has the name of the one at `path`. */
options options_for_file(options o, const char *path);

/* Gives one tensor for each of the signature's inputs, and sets the session's picture and stream.
 * Notes go to standard error. */
ULNA_MUST_CHECK ulna_status inputs_read(const options *o, session *s, missing_inputs missing,
                                        ulna_tensor **tensors);
