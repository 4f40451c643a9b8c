/* A recording that passes through a model in windows, with the model's state. */
#pragma once

#include "session.h"

/* Opens the session's stream, and reads its first window into `inputs[input]`. Other inputs that
 * have no data are state or the sample rate, which stream_start_state fills once they have shapes.
 */
ULNA_MUST_CHECK ulna_status stream_open(const options *o, session *s, size_t input,
                                        const char *path, ulna_tensor *inputs);
ULNA_MUST_CHECK ulna_status stream_start_state(const options *o, session *s);
/* After a run, puts the next window and the new state into the same tensors, unless it has ended.
 * It keeps nothing that it allocates. */
ULNA_MUST_CHECK ulna_status stream_advance(session *s, bool *has_more);
/* Where the present window starts, in seconds. */
double stream_time(const session *s);
bool stream_keeps(const session *s, size_t output);
/* Does nothing if there is no stream. */
void stream_close(session *s);
