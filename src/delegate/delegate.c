/* The plug-in's two entry points, and what its kernels share. */
#include "delegate/delegate.h"

#include <stdio.h>

#include "base/os/plugin.h"
#include "delegate/survey.h"
#include "formats/formats.h"

ULNA_EXPORT litert_delegate *tflite_plugin_create_delegate(const char *const *keys,
                                                           const char *const *values, size_t count,
                                                           void (*report)(const char *message));
ULNA_EXPORT void tflite_plugin_destroy_delegate(litert_delegate *litert);

/* ---- Messages ---- */

static void print_log(void *user, ulna_log_level level, const char *message) {
  const delegate *d = user;
  if (settings_logs(&d->settings, level)) (void)fprintf(stderr, "ulna: %s\n", message);
}

litert_status delegate_report(litert_context *context, ulna_status status) {
  if (!status) return LITERT_OK;
  context->report(context, "ulna: %s\n", ulna_status_message(status));
  ulna_status_free(status);
  return LITERT_ERROR;
}

/* ---- Runtimes ---- */

static ulna_status add_runtime(delegate *d, int threads) {
  const settings *s = &d->settings;
  region *r = &d->region;
  const char *gpu[4] = {0};
  size_t count = 0;
  if (s->tuning_level >= 0) gpu[count++] = region_format(r, "GpuAcc.tuning=%d", s->tuning_level);
  if (s->tuning_file) gpu[count++] = region_format(r, "GpuAcc.tuning_file=%s", s->tuning_file);
  if (s->cache_path) gpu[count++] = region_format(r, "GpuAcc.cache=%s.kernels", s->cache_path);
  while (count)
    if (!gpu[--count]) return out_of_memory();
  ulna_runtime_options options = {.threads = threads,
                                  .log = print_log,
                                  .log_user = d,
                                  .backend_path = s->backend_path,
                                  .backend_settings = gpu};
  struct shared_runtime *added = LIST_PUSH(r, &d->runtimes);
  if (!added) return out_of_memory();
  added->threads = threads;
  ulna_status status = ulna_runtime_create(&options, &added->runtime);
  if (status) d->runtimes.count--;
  return status;
}

ulna_status delegate_runtime(delegate *d, const litert_context *context, ulna_runtime **runtime) {
  int threads = d->settings.threads;
  /* To LiteRT, 0 means one thread and -1 any number. */
  if (threads < 0) threads = context->threads < 0 ? 0 : MAX(context->threads, 1);
  lock_acquire(&d->lock);
  size_t i = 0;
  while (i < d->runtimes.count && d->runtimes.items[i].threads != threads) i++;
  ulna_status status = i < d->runtimes.count ? NULL : add_runtime(d, threads);
  *runtime = status ? NULL : d->runtimes.items[i].runtime;
  lock_release(&d->lock);
  return status;
}

/* ---- Files ---- */

ulna_status delegate_check_output(const char *path) {
  file_view file;
  ulna_status_free(file_map(path, &file)); /* it need not exist */
  bool is_model = tflite_recognizes(file.bytes, file.size);
  file_unmap(&file);
  return is_model ? bad_argument("%s: this would overwrite a TFLite model", path) : NULL;
}

/* ---- Applying ---- */

/* LiteRT does not tell a delegate its version. 2.14 lengthened the registration, which is passed by
 * value, and the options of STRIDED_SLICE, and it added `acquire_subgraph` to the context. Before
 * that, the subgraph that holds the context has a pointer to data in its place. */
static ulna_status check_version(const litert_context *context) {
  if (is_code_beside((void *)context->get_node, (void *)context->acquire_subgraph)) return NULL;
  return unsupported(
      "the delegate needs LiteRT, or TensorFlow Lite 2.14 or later, and this runtime is older");
}

static bool is_first_subgraph(litert_context *context) {
  litert_context *first = NULL;
  if (context->acquire_subgraph(context, 0, &first) == LITERT_OK)
    context->release_subgraph(context, 0);
  return first == context;
}

static litert_status apply(litert_context *context, litert_delegate *litert) {
  delegate *d = litert->user;
  survey *s = NULL;
  ulna_status status = check_version(context);
  litert_status result = delegate_report(context, status ? status : survey_create(d, context, &s));
  if (result == LITERT_OK) {
    lock_acquire(&d->lock);
    /* Kernels are numbered only for the names of their files. */
    if ((d->settings.cache_path || d->settings.dot_path) && is_first_subgraph(context))
      d->kernel_count = 0;
    d->survey = s;
    result = context->replace(context, kernel_registration, s->claims, litert);
    d->survey = NULL;
    lock_release(&d->lock);
  }
  survey_destroy(s);
  return result;
}

/* ---- The delegate's life ---- */

static ulna_status find_backends(delegate *d) {
  TRY(delegate_runtime(d, &(litert_context){.threads = 1}, &d->logger));
  backend_list list;
  TRY(backend_list_parse(d->logger, d->settings.backends, &list));
  const char *names = "";
  for (size_t i = 0; i < list.count; i++) {
    TRY(LIST_APPEND(&d->region, &d->backends, list.items[i]->name));
    if (!(names = region_format(&d->region, "%s%s,", names, list.items[i]->name)))
      return out_of_memory();
  }
  d->all_backends = region_format(&d->region, "%sCpuAcc,CpuRef", names);
  return d->all_backends ? NULL : out_of_memory();
}

static ulna_status create(const char *const *keys, const char *const *values, size_t count,
                          delegate **created) {
  region r = {.allocator = default_allocator()};
  delegate *d = *created = REGION_NEW(&r, delegate, 1);
  if (!d) return out_of_memory();
  *d = (delegate){.litert = {.user = d, .apply = apply, .flags = LITERT_ALLOWS_DYNAMIC_TENSORS},
                  .holders = 1,
                  .region = r};
  TRY(settings_parse(keys, values, count, &d->region, &d->settings));
  TRY(find_backends(d));
  if (d->settings.without_effect)
    runtime_log(d->logger, ULNA_LOG_WARNING,
                "these options are for Arm's tools and have no effect: %s",
                d->settings.without_effect);
  return NULL;
}

void delegate_release(delegate *d) {
  if (!d || atomic_fetch_sub(&d->holders, 1) > 1) return;
  for (size_t i = 0; i < d->runtimes.count; i++) ulna_runtime_destroy(d->runtimes.items[i].runtime);
  region_clear(&d->region);
}

litert_delegate *tflite_plugin_create_delegate(const char *const *keys, const char *const *values,
                                               size_t count, void (*report)(const char *message)) {
  delegate *d;
  /* LiteRT's Python passes the count as an int, which leaves the upper half of it undefined. */
  ulna_status status = status_prefix(create(keys, values, (uint32_t)count, &d), "ulna");
  if (!status) return &d->litert;
  if (report) report(ulna_status_message(status));
  else (void)fprintf(stderr, "%s\n", ulna_status_message(status));
  ulna_status_free(status);
  delegate_release(d);
  return NULL;
}

void tflite_plugin_destroy_delegate(litert_delegate *litert) {
  if (litert) delegate_release(litert->user);
}
