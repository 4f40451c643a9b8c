/* NumPy's .npz files, which are zips of .npy files. */
#pragma once

#include "files.h"

typedef struct npz_member {
  const char *name; /* without ".npy" */
  bytes contents;
} npz_member;

bool is_npz(const char *path);
/* Calls `take` for each array. */
ULNA_MUST_CHECK ulna_status npz_read(const char *path,
                                     ulna_status (*take)(void *user, npz_member member),
                                     void *user);
