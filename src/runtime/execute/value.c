/* The blocks that values lie in. */
#include "runtime/execute/value.h"

#include <string.h>

#include "graph/element.h"

ulna_status value_allocate(block_pool *pool, value *v) {
  if (v->size > SIZE_MAX / 4) return out_of_memory();
  int size_class = 64 - __builtin_clzll(MAX(v->size, CACHE_LINE) - 1);
  block *b = pool->free[size_class];
  if (b) pool->free[size_class] = b->next_free;
  else b = memory_allocate(pool->allocator, sizeof *b + ((size_t)1 << size_class));
  if (!b) return out_of_memory();
  b->holders = 1;
  b->size_class = size_class;
  v->block = b;
  v->data = b + 1;
  v->has_slack = true;
  return NULL;
}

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

void block_pool_trim(block_pool *pool) {
  for (size_t i = 0; i < COUNT_OF(pool->free); i++) {
    while (pool->free[i]) {
      block *b = pool->free[i];
      pool->free[i] = b->next_free;
      memory_release(pool->allocator, b);
    }
  }
}
