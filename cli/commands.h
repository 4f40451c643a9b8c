/* The commands. Each is given an empty session, which the caller closes. */
#pragma once

#include "session.h"

ULNA_MUST_CHECK ulna_status command_run(const options *o, session *s);
ULNA_MUST_CHECK ulna_status command_bench(const options *o, session *s);
ULNA_MUST_CHECK ulna_status command_inspect(const options *o, session *s);
ULNA_MUST_CHECK ulna_status command_compile(const options *o, session *s);
ULNA_MUST_CHECK ulna_status command_compare(const options *o, session *s);
