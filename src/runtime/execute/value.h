/* Values: the tensors that pass between phases, bodies, variables and runs.
 *
 * They lie in counted blocks, so none of that copies. Free blocks wait in lists by size, so a run
 * like an earlier one allocates nothing. */
#pragma once

#include "backends/backend.h"
#include "base/memory.h"
#include "graph/tensor.h"

typedef struct block {
  _Alignas(CACHE_LINE) size_t holders;
  struct block *next_free;
  int size_class; /* the data has room for 1 << this many bytes */
  void *buffer;   /* of the pool's remote backend; NULL if the data follows the block */
} block;

typedef struct block_pool {
  const ulna_allocator *allocator;
  const backend *remote;
  block *free[2][8 * sizeof(size_t)]; /* the host's, and then the remote ones */
} block_pool;

typedef struct value {
  void *data;
  size_t size;
  block *block;    /* NULL if the data is a constant's or the caller's */
  bool has_slack;  /* false for the caller's */
  bool is_planned; /* preparing has computed its data, which is otherwise not there yet */
  ulna_shape shape;
} value;

/* With the tensor's data, if it has any, and no block. */
static inline value value_of(const tensor *t) {
  return (value){.data = t->data, .size = ulna_tensor_size(t), .shape = t->shape};
}

static inline void block_release(block_pool *pool, block *b) {
  if (!b || --b->holders) return;
  block **list = &pool->free[b->buffer != NULL][b->size_class];
  b->next_free = *list;
  *list = b;
}

/* Lets go of the block. The shape stays. */
static inline void value_release(block_pool *pool, value *v) {
  block_release(pool, v->block);
  v->block = NULL;
}

static inline void value_share(block_pool *pool, value *to, const value *from) {
  if (from->block) from->block->holders++;
  block_release(pool, to->block);
  *to = *from;
}

/* Gives a value that holds no block one of its own, for `size` bytes. */
ULNA_MUST_CHECK ulna_status value_allocate(block_pool *pool, value *v);
/* The same in a buffer of the remote backend, whose bytes the host cannot touch. */
ULNA_MUST_CHECK ulna_status value_allocate_remote(block_pool *pool, value *v);
/* Makes a value that holds no block real zeros of the tensor's type and shape. */
ULNA_MUST_CHECK ulna_status value_of_zeros(block_pool *pool, const tensor *t, value *v);
/* Moves a value's bytes to a new block. */
ULNA_MUST_CHECK ulna_status value_copy(block_pool *pool, value *v);
/* Appends the bytes of `tail` to a value that has a block to itself. */
ULNA_MUST_CHECK ulna_status value_append(block_pool *pool, value *v, const value *tail);

/* Gives the free blocks back to the allocator. */
void block_pool_trim(block_pool *pool);
