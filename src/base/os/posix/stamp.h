/* A file's stamp from what `stat` says. */
#pragma once

#include <sys/stat.h>

#include "base/os/path.h"

file_stamp stamp_from(const struct stat *info);
