/* The blocks that values lie in. */
#include "runtime/execute/value.h"

#include <string.h>

#include "backends/plugin.h"
#include "graph/element.h"

static ulna_status create_block(const block_pool *pool, int size_class, bool is_remote,
                                block **created) {
  size_t size = (size_t)1 << size_class;
  block *b = *created = memory_allocate(pool->allocator, sizeof *b + (is_remote ? 0 : size));
  if (!b) return out_of_memory();
  *b = (block){.size_class = size_class};
  ulna_buffer_request request = {ULNA_MEMORY_DEVICE, size};
  ulna_status status = is_remote ? backend_create_buffer(pool->remote, &request, &b->buffer) : NULL;
  if (status) memory_release(pool->allocator, b);
  return status;
}

static inline ulna_status allocate(block_pool *pool, value *v, bool is_remote) {
  if (v->size > SIZE_MAX / 4) return out_of_memory();
  int size_class = 64 - __builtin_clzll(MAX(v->size, CACHE_LINE) - 1);
  block **list = &pool->free[is_remote][size_class], *b = *list;
  if (b) *list = b->next_free;
  else TRY(create_block(pool, size_class, is_remote, &b));
  v->block = b;
  b->holders = 1;
  v->data = is_remote ? b->buffer : b + 1;
  v->has_slack = true;
  return NULL;
}

ulna_status value_allocate(block_pool *pool, value *v) { return allocate(pool, v, false); }
ulna_status value_allocate_remote(block_pool *pool, value *v) { return allocate(pool, v, true); }

ulna_status value_of_zeros(block_pool *pool, const tensor *t, value *v) {
  *v = value_of(t);
  TRY(value_allocate(pool, v));
  tensor zeros = *t;
  zeros.data = memset(v->data, 0, v->size);
  for (size_t i = 0, count = t->quantization.zero_points ? ulna_tensor_count(t) : 0; i < count; i++)
    store_real(&zeros, i, 0);
  return NULL;
}

static ulna_status move(block_pool *pool, value *v, size_t room) {
  value moved = *v;
  moved.size = room;
  TRY(value_allocate(pool, &moved));
  moved.size = v->size;
  memcpy(moved.data, v->data, v->size);
  value_release(pool, v);
  *v = moved;
  return NULL;
}

ulna_status value_copy(block_pool *pool, value *v) { return move(pool, v, v->size); }

ulna_status value_append(block_pool *pool, value *v, const value *tail) {
  size_t size = size_add(v->size, tail->size);
  if (size > (size_t)1 << v->block->size_class) TRY(move(pool, v, size));
  memcpy((char *)v->data + v->size, tail->data, tail->size);
  v->size = size;
  return NULL;
}

static void release_list(const block_pool *pool, block **list) {
  while (*list) {
    block *b = *list;
    *list = b->next_free;
    if (b->buffer) backend_release_buffer(pool->remote, b->buffer);
    memory_release(pool->allocator, b);
  }
}

void block_pool_trim(block_pool *pool) {
  for (size_t side = 0; side < COUNT_OF(pool->free); side++)
    for (size_t i = 0; i < COUNT_OF(pool->free[side]); i++)
      release_list(pool, &pool->free[side][i]);
}
