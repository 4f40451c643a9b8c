/* What the command line and the Python extension ask of the system. The library itself holds none
 * of this. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

/* For `main`: has the console take UTF-8, leaves line ends alone, and makes a write past a limit on
 * file size fail as one to a full disk does. */
void program_set_up(void);
/* Has a forked child call the function first. False if there is no memory for that. */
bool program_on_fork(void (*in_child)(void));
/* False if the calling thread is known not to be the process's first. */
bool program_may_be_on_main_thread(void);
/* The most memory that has been resident since the program started, in bytes. 0 if not known. */
size_t program_peak_memory(void);

bool stream_is_terminal(FILE *stream);
