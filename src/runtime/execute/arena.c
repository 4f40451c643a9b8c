/* A context's working memory. Nothing in it outlives a phase, so it serves all plans. */
#include "runtime/execute/context.h"

_Static_assert(ULNA_ARENA_ALIGNMENT % CACHE_LINE == 0, "buffers are placed on cache lines");

static void drop_own_arena(ulna_context *c) {
  if (c->arena_is_supplied) return;
  memory_release(&c->model->allocator, c->arena.data);
  c->arena = (span){0};
}

ulna_status arena_grow(ulna_context *c, size_t size) {
  if (c->arena_is_supplied)
    return over_limit("the arena has %zu bytes, but these shapes need %zu", c->arena.size + SLACK,
                      size_add(size, SLACK));
  /* Room to spare, so that shapes that creep upwards do not move it in every run. */
  if (!c->model->budget.limit) size = MAX(size, c->arena.size + c->arena.size / 4);
  drop_own_arena(c);
  if (!(c->arena.data = memory_allocate(&c->model->allocator, size))) return out_of_memory();
  c->arena.size = size;
  return NULL;
}

size_t ulna_context_arena_size(const ulna_context *c) { return size_add(c->arena_needed, SLACK); }

ulna_status ulna_context_set_arena(ulna_context *c, void *memory, size_t size) {
  if (memory && ((uintptr_t)memory % ULNA_ARENA_ALIGNMENT || size < SLACK))
    return bad_argument("an arena must be aligned to %d bytes and have at least %d",
                        ULNA_ARENA_ALIGNMENT, SLACK);
  drop_own_arena(c);
  c->arena = (span){memory, memory ? size - SLACK : 0};
  c->arena_is_supplied = memory != NULL;
  return NULL;
}

void ulna_context_trim(ulna_context *c) {
  const module *m = c->model->module;
  for (size_t n = 0; n < m->networks.count; n++) {
    const activation *a = c->activations[n];
    for (size_t i = 0; a && i < a->routine->phases.count; i++) cache_clear(&a->phases[i].plans);
  }
  forget_preparations(c);
  block_pool_trim(&c->blocks);
  drop_own_arena(c);
  c->arena_needed = 0;
}
