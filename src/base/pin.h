/* Mapped files whose bytes stay as they are, even if someone overwrites the file. */
#pragma once

#include "base/file.h"

typedef struct pinned_file pinned_file;

/* Maps a file. Gives NULL if it is better copied, because someone has it open for writing. The
 * protection needs a lease, which Linux grants to the file's owner on a local file system, and it
 * does not extend to a forked child. */
ULNA_MUST_CHECK ulna_status file_pin(const char *path, const ulna_allocator *allocator,
                                     pinned_file **pinned);
const mapped_file *pinned_mapping(const pinned_file *p);
/* Accepts NULL. */
void file_unpin(pinned_file *p);
