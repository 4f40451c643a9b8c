/* Finding, opening and listing backends. */

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "backends/plugin.h"
#include "base/os/plugin.h"
#include "base/os/thread.h"
#include "runtime/shared/runtime.h"

enum { LONGEST_NAME = 63, LONGEST_REASON = 400 };

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

static const backend *const built_in[] = {&cpu_acc_backend, &cpu_ref_backend};
/* Ulna's own plug-in, which is known by name even where it is not installed. */
static const char gpu_name[] = "GpuAcc";

/* A backend beyond the built-in ones. Its table is NULL until its plug-in is loaded. */
typedef struct entry {
  struct entry *next;
  char name[LONGEST_NAME + 1];
  plugged_backend plugged;
  ulna_backend_host host;
  bool is_open;
  ulna_code failure; /* of opening it */
  const char *description;
  char reason[LONGEST_REASON]; /* why it could not be opened */
} entry;

struct backend_registry {
  region region;
  fork_safe_lock lock;
  ulna_backend_host host; /* with every backend's settings */
  const char *folder;
  entry *entries;
};

static const backend *find_built_in(const char *name) {
  for (size_t i = 0; i < COUNT_OF(built_in); i++)
    if (strcmp(built_in[i]->name, name) == 0) return built_in[i];
  return NULL;
}

static bool is_name(const char *name) {
  return name && *name && !name[strspn(name, NAME_CHARACTERS)] && strlen(name) <= LONGEST_NAME;
}

/* Where the entry of this name is, or would be appended. */
static entry **find_entry(backend_registry *r, const char *name) {
  entry **at = &r->entries;
  while (*at && strcmp((*at)->name, name) != 0) at = &(*at)->next;
  return at;
}

static ulna_status get_entry(backend_registry *r, const char *name, entry **found) {
  entry **at = find_entry(r, name);
  if (!*at && (*at = REGION_NEW(&r->region, entry, 1)))
    (void)snprintf((*at)->name, sizeof(*at)->name, "%s", name);
  return (*found = *at) ? NULL : out_of_memory();
}

/* ---- The registry ---- */

static ulna_status copy_settings(backend_registry *r, const char *const *given) {
  size_t count = 0;
  while (given && given[count]) count++;
  const char **settings = REGION_NEW(&r->region, const char *, count + 1);
  if (!(r->host.settings = settings)) return out_of_memory();
  for (size_t i = 0; i < count; i++) {
    const char *dot = given[i] + strspn(given[i], NAME_CHARACTERS);
    if (dot == given[i] || *dot != '.' || !strchr(dot, '='))
      return bad_argument("a backend setting has the form Backend.key=value, and '%s' has not",
                          given[i]);
    if (!(settings[i] = region_text(&r->region, given[i], strlen(given[i]))))
      return out_of_memory();
  }
  return NULL;
}

ulna_status backend_registry_create(const ulna_runtime_options *options, ulna_allocator allocator,
                                    backend_registry **created) {
  region first = {.allocator = allocator};
  backend_registry *r = *created = REGION_NEW(&first, backend_registry, 1);
  if (!r) return out_of_memory();
  *r = (backend_registry){.region = first,
                          .host = {.error = ulna_status_create,
                                   .allocator = allocator,
                                   .log = options->log,
                                   .log_user = options->log_user}};
  const char *folder = options->backend_path;
  if (folder && !path_is_absolute(folder))
    return bad_argument("the folder of plug-ins must be an absolute path, and '%s' is not", folder);
  if (folder && !(r->folder = region_text(&r->region, folder, strlen(folder))))
    return out_of_memory();
  TRY(copy_settings(r, options->backend_settings));
  return get_entry(r, gpu_name, &(entry *){0});
}

void backend_registry_destroy(backend_registry *r) {
  if (r) region_clear(&r->region);
}

/* ---- Adding ---- */

static bool has_known_version(const ulna_backend *table) {
  return table->version >= 1 && table->version <= ULNA_BACKEND_VERSION;
}

static ulna_status add_table(backend_registry *r, const ulna_backend *table) {
  if (!table) return bad_argument("there is no backend table");
  if (!has_known_version(table))
    return unsupported("the backend has version %u of the interface, and this library has %d",
                       (unsigned)table->version, ULNA_BACKEND_VERSION);
  if (!is_name(table->name))
    return bad_argument("a backend's name is 1 to %d letters, digits and '_'", LONGEST_NAME);
  if (!table->open || !table->declines || !table->compile || !table->plan || !table->run)
    return bad_argument("backend %s needs 'open', 'declines', 'compile', 'plan' and 'run'",
                        table->name);
  entry *e = *find_entry(r, table->name);
  if (find_built_in(table->name) || (e && e->plugged.table))
    return bad_argument("there already is a backend %s", table->name);
  TRY(get_entry(r, table->name, &e));
  e->plugged = plugged_backend_of(table);
  e->failure = ULNA_OK;
  return NULL;
}

static ulna_status load_table(const char *path, const ulna_backend **table) {
  if (!path_is_absolute(path))
    return bad_argument("a plug-in's path must be absolute, and '%s' is not", path);
  void *library;
  TRY(library_open(path, &library));
  void *symbol = library_symbol(library, "ulna_backend_entry");
  if (!symbol)
    return bad_argument("%s is not a plug-in: it does not define ulna_backend_entry", path);
  *table = ((const ulna_backend *(*)(void))symbol)();
  return NULL;
}

ulna_status ulna_runtime_add_backend(ulna_runtime *runtime, const ulna_backend *table) {
  lock_acquire(&runtime->backends->lock);
  ulna_status status = add_table(runtime->backends, table);
  lock_release(&runtime->backends->lock);
  return status;
}

ulna_status ulna_runtime_load_backend(ulna_runtime *runtime, const char *path) {
  const ulna_backend *table;
  TRY(load_table(path, &table));
  return status_prefix(ulna_runtime_add_backend(runtime, table), "%s", path);
}

/* ---- Opening ---- */

static bool find_plugin_in(const char *folder, const char *name, char path[PATH_BYTES]) {
  char lower[LONGEST_NAME + 1] = "";
  for (size_t i = 0; name[i]; i++) lower[i] = (char)tolower((unsigned char)name[i]);
  return snprintf(path, PATH_BYTES, "%s/libulna_%s" LIBRARY_SUFFIX, folder, lower) < PATH_BYTES &&
         library_exists(path);
}

/* Looks for libulna_NAME, in lower case, in the user's folder and then in the library's. */
static bool find_plugin(const backend_registry *r, const char *name, char path[PATH_BYTES]) {
  if (r->folder && find_plugin_in(r->folder, name, path)) return true;
  char home[PATH_BYTES];
  if (!library_own_path(home)) return false;
  home[path_name(home) - home - 1] = '\0';
  return find_plugin_in(home, name, path);
}

static ulna_status load_entry(backend_registry *r, const entry *e) {
  char path[PATH_BYTES];
  const ulna_backend *table;
  if (!find_plugin(r, e->name, path)) return unsupported("its plug-in is not installed");
  TRY(load_table(path, &table));
  if (table && has_known_version(table) && is_name(table->name) &&
      strcmp(table->name, e->name) != 0)
    return bad_argument("%s holds the backend %s", path, table->name);
  return status_prefix(add_table(r, table), "%s", path);
}

static ulna_status open_entry(backend_registry *r, entry *e) {
  if (!e->plugged.table) TRY(load_entry(r, e));
  size_t count = 0, length = strlen(e->name);
  while (r->host.settings[count]) count++;
  const char **own = REGION_NEW(&r->region, const char *, count + 1);
  if (!own) return out_of_memory();
  const ulna_backend *table = e->plugged.table;
  ASSUME(table);
  e->host = r->host;
  e->host.settings = own;
  e->host.user = table->user;
  for (const char *const *setting = r->host.settings; *setting; setting++)
    if (strncmp(*setting, e->name, length) == 0 && (*setting)[length] == '.')
      *own++ = *setting + length + 1;
  e->description = "";
  TRY(table->open(&e->host, &e->plugged.state, &e->description));
  e->is_open = region_own(&r->region, table->close, e->plugged.state);
  return e->is_open ? NULL : out_of_memory();
}

/* Tries once, unless memory ran out. Fails only if the fault is the caller's or memory's. */
static ulna_status settle_entry(backend_registry *r, entry *e) {
  ulna_status status = e->is_open || e->failure ? NULL : open_entry(r, e);
  if (ulna_status_code(status) == ULNA_ERROR_MEMORY) return status;
  if (status) {
    (void)snprintf(e->reason, sizeof e->reason, "not available: %s", ulna_status_message(status));
    e->failure = ulna_status_code(status);
    ulna_status_free(status);
  }
  return e->failure == ULNA_ERROR_ARGUMENT ? bad_argument("%s is %s", e->name, e->reason) : NULL;
}

static ulna_status unknown_backend(const backend_registry *r, const char *name) {
  char known[256] = "";
  for (const entry *e = r->entries; e; e = e->next)
    (void)snprintf(known + strlen(known), sizeof known - strlen(known), ", %s", e->name);
  return bad_argument("unknown backend '%s'; the backends are %s, %s%s", name, built_in[0]->name,
                      built_in[1]->name, known);
}

static bool is_known(backend_registry *r, const char *name) {
  char path[PATH_BYTES];
  return *find_entry(r, name) || (is_name(name) && find_plugin(r, name, path));
}

/* Backends can be added after their settings were given, so this waits for a model. */
static ulna_status check_settings(backend_registry *r) {
  ulna_status status = NULL;
  lock_acquire(&r->lock);
  for (const char *const *setting = r->host.settings; *setting && !status; setting++) {
    char name[LONGEST_NAME + 2];
    (void)snprintf(name, sizeof name, "%.*s", (int)strspn(*setting, NAME_CHARACTERS), *setting);
    if (is_known(r, name)) continue;
    status =
        find_built_in(name) ? bad_argument("%s has no settings", name) : unknown_backend(r, name);
    status = status_prefix(status, "the setting '%s'", *setting);
  }
  lock_release(&r->lock);
  return status;
}

/* Gives NULL and a reason for a backend that is not available. */
static ulna_status find_backend(backend_registry *r, const char *name, const backend **found,
                                const char **reason) {
  if ((*found = find_built_in(name))) return NULL;
  lock_acquire(&r->lock);
  entry *e = NULL;
  ulna_status status = is_known(r, name) ? get_entry(r, name, &e) : unknown_backend(r, name);
  if (e && !(status = settle_entry(r, e))) {
    *found = e->is_open ? &e->plugged.backend : NULL;
    *reason = e->reason;
  }
  lock_release(&r->lock);
  return status;
}

/* ---- Choosing ---- */

ulna_status backend_list_parse(const ulna_runtime *runtime, const char *names, backend_list *list) {
  *list = (backend_list){0};
  TRY(check_settings(runtime->backends));
  if (!names || !*names) names = "CpuAcc,CpuRef";
  char name[LONGEST_NAME + 2], missing[2 * LONGEST_REASON] = "";
  do {
    names += strspn(names, " ");
    size_t length = strcspn(names, ","), trimmed = length;
    while (trimmed && names[trimmed - 1] == ' ') trimmed--;
    (void)snprintf(name, sizeof name, "%.*s", (int)MIN(trimmed, sizeof name - 1), names);
    names += length;
    const backend *found;
    const char *reason = "";
    TRY(find_backend(runtime->backends, name, &found, &reason));
    size_t used = strlen(missing), at = 0;
    while (at < list->count && list->items[at] != found) at++;
    if (!found)
      (void)snprintf(missing + used, sizeof missing - used, "%s%s is %s", used ? "; " : "", name,
                     reason);
    else if (at == MOST_LISTED_BACKENDS)
      return over_limit("a list may name at most %d backends", MOST_LISTED_BACKENDS);
    else if (at == list->count) list->items[list->count++] = found;
  } while (*names++);
  if (!list->count) return unsupported("%s", missing);
  if (*missing)
    runtime_log(runtime, ULNA_LOG_WARNING, "%s; using %s", missing, list->items[0]->name);
  return NULL;
}

bool ulna_runtime_backend(const ulna_runtime *runtime, size_t index, ulna_backend_info *info) {
  if (index < COUNT_OF(built_in)) {
    *info =
        (ulna_backend_info){built_in[index]->name, built_in[index]->describe(&runtime->cpu), true};
    return true;
  }
  backend_registry *r = runtime->backends;
  lock_acquire(&r->lock);
  entry *e = r->entries;
  for (size_t i = COUNT_OF(built_in); e && i < index; i++) e = e->next;
  if (e) {
    ulna_status_free(settle_entry(r, e));
    *info = (ulna_backend_info){e->name, e->is_open ? e->description : e->reason, e->is_open};
  }
  lock_release(&r->lock);
  return e;
}

const char *backend_declines(const backend *b, const layer_call *call) {
  if (layer_has(call->layer, UNPLANNED) && !b->run_directly)
    return "it runs only layers that can be planned";
  return b->declines(b, call);
}

static ulna_status ask_backend(const ulna_runtime *runtime, const char *name, const network *net,
                               const layer *l) {
  const backend *b;
  const char *reason = "";
  TRY(find_backend(runtime->backends, name ? name : "", &b, &reason));
  if (!b) return unsupported("%s is %s", name, reason);
  layer_call call = network_call(net, l);
  reason = layer_has(l, BY_RUNTIME) ? NULL : backend_declines(b, &call);
  return reason ? layer_blame(l, unsupported("%s declines it: %s", b->name, reason)) : NULL;
}

ulna_status ulna_backend_supports(const ulna_runtime *runtime, const char *name,
                                  const ulna_network *net, size_t index) {
  if (index >= net->layers.count)
    return bad_argument("there is no layer %zu; the network has %zu", index, net->layers.count);
  ulna_runtime *own = NULL;
  if (!runtime) TRY(ulna_runtime_create(&(ulna_runtime_options){.threads = 1}, &own));
  ulna_status status = ask_backend(runtime ? runtime : own, name, net, &net->layers.items[index]);
  ulna_runtime_destroy(own);
  return status;
}
