/* The layouts of the option structs in each version, and the calls that name no version. */
#include "runtime/shared/options.h"

#include <string.h>

#include "base/sizes.h"
#include "base/status.h"

#define END(type, field) (offsetof(type, field) + sizeof(((type *)NULL)->field))

/* Where each struct's fields end, from version 1 on. It is not the struct's size, since a later
 * field may lie in what was padding. For saving it covers the fields after `model`. */
static const size_t ends[][ULNA_OPTIONS_VERSION] = {
    [RUNTIME_OPTIONS] = {END(ulna_runtime_options, backend_settings)},
    [MODEL_OPTIONS] = {END(ulna_options, float16), END(ulna_options, overridden)},
    [SAVE_OPTIONS] = {END(ulna_save_options, portable_only) - sizeof(ulna_options)},
    [QUEUE_OPTIONS] = {END(ulna_queue_options, capacity)},
    [FRAME_OPTIONS] = {END(ulna_frame_options, bgr)},
    [QUANTIZE_OPTIONS] = {END(ulna_quantize_options, progress_user)},
};

static size_t end_in(options_struct which, int version) {
  while (!ends[which][version - 1]) version--; /* the struct did not grow in that one */
  return ends[which][version - 1];
}

ulna_status options_read(options_struct which, int version, const void *given, void *options) {
  if (version < 1 || version > ULNA_OPTIONS_VERSION)
    return unsupported("the program has version %d of the options, and Ulna %s knows 1 to %d",
                       version, ulna_version(), ULNA_OPTIONS_VERSION);
  if (!given) return NULL;
  if (which == SAVE_OPTIONS) {
    size_t model_end = end_in(MODEL_OPTIONS, version);
    memcpy(options, given, model_end);
    given = (const char *)given + round_up(model_end, _Alignof(ulna_options));
    options = (char *)options + sizeof(ulna_options);
  }
  memcpy(options, given, end_in(which, version));
  return NULL;
}

/* ---- The plain functions. The parentheses keep their macros away. ---- */

ulna_status(ulna_runtime_create)(const ulna_runtime_options *options, ulna_runtime **runtime) {
  return ulna_runtime_create_versioned(1, options, runtime);
}

ulna_status(ulna_queue_create)(const ulna_queue_options *options, ulna_queue **queue) {
  return ulna_queue_create_versioned(1, options, queue);
}

ulna_status(ulna_model_load)(const char *path, const ulna_options *options, ulna_model **model) {
  return ulna_model_load_versioned(1, path, options, model);
}

ulna_status(ulna_model_load_memory)(const void *bytes, size_t size, const ulna_options *options,
                                    ulna_model **model) {
  return ulna_model_load_memory_versioned(1, bytes, size, options, model);
}

ulna_status(ulna_model_create)(const ulna_network *net, const ulna_options *options,
                               ulna_model **model) {
  return ulna_model_create_versioned(1, net, options, model);
}

ulna_status(ulna_network_save)(const ulna_network *net, const ulna_save_options *options,
                               const char *path) {
  return ulna_network_save_versioned(1, net, options, path);
}

ulna_status(ulna_network_write)(const ulna_network *net, const ulna_save_options *options,
                                ulna_writer *write, void *user) {
  return ulna_network_write_versioned(1, net, options, write, user);
}
