/* What the Windows files share: paths in UTF-16, and errors as errno's values. */
#pragma once

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include "base/os/path.h"

/* Sets errno from GetLastError, and gives false. */
bool win32_failed(void);

/* The absolute path in UTF-16, in the form that is exempt from the limit of 260 characters if it
 * needs to be. */
bool win32_path(const char *path, wchar_t wide[PATH_BYTES]);
/* The path in UTF-8, with "/" between its parts. */
bool path_from_win32(const wchar_t *wide, char path[PATH_BYTES]);

/* Opens what exists, and lets others write, rename and delete it as they may under POSIX. */
bool win32_open(const char *path, DWORD access, HANDLE *file);
bool win32_stamp(HANDLE file, file_stamp *stamp);
