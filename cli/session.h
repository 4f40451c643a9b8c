/* A loaded model with a context, as the commands use it. */
#pragma once

#include "options.h"
#include "ulna/network.h"

typedef struct session {
  const char *path;
  ulna_options settings; /* a command may set an observer before opening */
  ulna_log_level log_level;
  ulna_runtime *runtime;
  ulna_network *network; /* as read, for the commands that need it */
  ulna_model *model;
  ulna_context *context;
  const ulna_signature *signature;
  size_t signature_index;
  struct picture_input
      *picture;          /* the first picture among the inputs that were last read, or NULL */
  struct stream *stream; /* the same for a recording */
  const char *resized;   /* which inputs left their declared shapes, for messages; or NULL */
} session;

/* With the plug-ins that the options name. */
ULNA_MUST_CHECK ulna_status session_create_runtime(session *s, const options *o);
/* Makes the runtime and the settings that the options ask for. */
ULNA_MUST_CHECK ulna_status session_start(session *s, const options *o, const char *backends);
/* Does that, and loads the model that the options name or optimises `network`, if given. */
ULNA_MUST_CHECK ulna_status session_open(session *s, const options *o, const char *backends,
                                         const ulna_network *network);
/* Resizes and binds every input, and plans. The tensors must outlive the session's runs. */
ULNA_MUST_CHECK ulna_status session_bind(session *s, const ulna_tensor *inputs);
ULNA_MUST_CHECK ulna_status session_run(session *s);
/* The value of a key in the model's metadata, in any case; or NULL. */
const char *session_metadata(const session *s, const char *key);
void session_close(session *s);

/* The commands. Each is given an empty session, which the caller closes. */
ULNA_MUST_CHECK ulna_status command_run(const options *o, session *s);
ULNA_MUST_CHECK ulna_status command_bench(const options *o, session *s);
ULNA_MUST_CHECK ulna_status command_inspect(const options *o, session *s);
ULNA_MUST_CHECK ulna_status command_compile(const options *o, session *s);
ULNA_MUST_CHECK ulna_status command_quantize(const options *o, session *s);
ULNA_MUST_CHECK ulna_status command_compare(const options *o, session *s);
