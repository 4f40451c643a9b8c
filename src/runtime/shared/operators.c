/* A runtime's custom operators. They are apart from runtime.c so that GpuAcc can link them without
 * the built-in backends. */
#include <string.h>

#include "runtime/shared/runtime.h"

ulna_status ulna_runtime_add_operator(ulna_runtime *runtime, const ulna_operator *custom) {
  if (!custom->name || !custom->shape || !custom->run)
    return bad_argument("a custom operator needs a name, 'shape' and 'run'");
  if (ulna_runtime_operator(runtime, custom->name))
    return bad_argument("custom operator '%s' is already registered", custom->name);
  region *r = &runtime->region;
  ulna_operator *copy = region_copy(r, custom, sizeof *custom);
  if (!copy || !(copy->name = region_text(r, custom->name, strlen(custom->name))))
    return out_of_memory();
  return LIST_APPEND(r, &runtime->operators, copy);
}

const ulna_operator *ulna_runtime_operator(const ulna_runtime *runtime, const char *name) {
  for (size_t i = 0; runtime && i < runtime->operators.count; i++)
    if (strcmp(runtime->operators.items[i]->name, name) == 0) return runtime->operators.items[i];
  return NULL;
}
