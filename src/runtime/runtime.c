/* The runtime object, and the choice of backends by name. */
#include "runtime/runtime.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const backend *const backends[BACKEND_COUNT] = {&cpu_acc_backend, &cpu_ref_backend};

const char *ulna_version(void) { return ULNA_VERSION; }

ulna_allocator runtime_allocator(const ulna_runtime *runtime) {
  return runtime ? runtime->region.allocator : default_allocator();
}

ulna_status ulna_runtime_create(const ulna_runtime_options *options, ulna_runtime **runtime) {
  *runtime = NULL;
  ulna_runtime_options given = options ? *options : (ulna_runtime_options){0};
  if (!given.allocator.allocate != !given.allocator.release)
    return bad_argument("an allocator needs both 'allocate' and 'release'");
  region r = {.allocator = given.allocator.allocate ? given.allocator : default_allocator()};
  ulna_runtime *created = REGION_NEW(&r, ulna_runtime, 1);
  if (!created) return out_of_memory();
  *created = (ulna_runtime){.region = r, .log = given.log, .log_user = given.log_user};
  ulna_status status = isa_choose(&created->isa);
  int threads = given.threads ? given.threads : available_cores();
  if (!status) status = pool_create(&r.allocator, threads, &created->pool);
  if (status) ulna_runtime_destroy(created);
  else *runtime = created;
  return status;
}

void ulna_runtime_destroy(ulna_runtime *runtime) {
  if (!runtime) return;
  pool_destroy(runtime->pool);
  region_clear(&runtime->region);
}

int ulna_runtime_threads(const ulna_runtime *runtime) { return pool_threads(runtime->pool); }

void runtime_log(const ulna_runtime *runtime, ulna_log_level level, const char *format, ...) {
  if (!runtime->log) return;
  char message[512];
  va_list args;
  va_start(args, format);
  (void)vsnprintf(message, sizeof message, format, args);
  va_end(args);
  runtime->log(runtime->log_user, level, message);
}

/* ---- Backends ---- */

bool ulna_runtime_backend(const ulna_runtime *runtime, size_t index, ulna_backend_info *info) {
  if (index >= BACKEND_COUNT) return false;
  *info = (ulna_backend_info){backends[index]->name, backends[index]->describe(runtime->isa)};
  return true;
}

static ulna_status find_backend(const char *name, size_t length, const backend **found) {
  char known[64] = "";
  for (size_t i = 0; i < BACKEND_COUNT; i++) {
    *found = backends[i];
    if (strlen(backends[i]->name) == length && memcmp(backends[i]->name, name, length) == 0)
      return NULL;
    size_t used = strlen(known);
    (void)snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", backends[i]->name);
  }
  return bad_argument("unknown backend '%.*s'; the backends are %s", (int)MIN(length, 100), name,
                      known);
}

ulna_status backend_list_parse(const char *names, backend_list *list) {
  *list = (backend_list){0};
  if (!names || !*names) names = "CpuAcc,CpuRef";
  do {
    names += strspn(names, " ");
    size_t length = strcspn(names, ","), trimmed = length;
    while (trimmed && names[trimmed - 1] == ' ') trimmed--;
    const backend *found;
    TRY(find_backend(names, trimmed, &found));
    bool listed = false;
    for (size_t i = 0; i < list->count; i++) listed |= list->items[i] == found;
    if (!listed) list->items[list->count++] = found;
    names += length;
  } while (*names++);
  return NULL;
}

ulna_status ulna_backend_supports(const ulna_runtime *runtime, const char *name,
                                  const ulna_network *net, size_t index) {
  (void)runtime;
  const backend *b;
  TRY(find_backend(name ? name : "", name ? strlen(name) : 0, &b));
  if (index >= net->layers.count)
    return bad_argument("there is no layer %zu; the network has %zu", index, net->layers.count);
  const layer *l = &net->layers.items[index];
  layer_call call = network_call(net, l);
  const char *reason = layer_has(l, BY_RUNTIME) ? NULL : b->declines(&call);
  return reason ? layer_blame(l, unsupported("%s declines it: %s", b->name, reason)) : NULL;
}

/* ---- Custom operators ---- */

ulna_status ulna_runtime_add_operator(ulna_runtime *runtime, const ulna_operator *custom) {
  if (!custom->name || !custom->shape || !custom->run)
    return bad_argument("a custom operator needs a name, 'shape' and 'run'");
  if (ulna_runtime_operator(runtime, custom->name))
    return bad_argument("custom operator '%s' is already registered", custom->name);
  region *r = &runtime->region;
  ulna_operator *copy = region_copy(r, custom, sizeof *custom);
  if (!copy || !(copy->name = region_text(r, custom->name, strlen(custom->name))))
    return out_of_memory();
  ulna_operator **entry = LIST_PUSH(r, &runtime->operators);
  if (!entry) return out_of_memory();
  *entry = copy;
  return NULL;
}

const ulna_operator *ulna_runtime_operator(const ulna_runtime *runtime, const char *name) {
  for (size_t i = 0; runtime && i < runtime->operators.count; i++)
    if (strcmp(runtime->operators.items[i]->name, name) == 0) return runtime->operators.items[i];
  return NULL;
}
