/* A thread pool that is entered once per inference and then shares out many small loops. */
#pragma once

#include "ulna/ulna.h"

typedef struct thread_pool thread_pool;

/* `thread` is below pool_threads(), and is 0 on the caller's thread. */
typedef void pool_task(void *user, size_t task, int thread);

/* `threads` counts the caller; a pool of one is NULL. Workers start when first needed, and again
 * after a fork. */
ULNA_MUST_CHECK ulna_status pool_create(const ulna_allocator *allocator, int threads,
                                        thread_pool **pool);
void pool_destroy(thread_pool *pool);
/* 1 for NULL. */
int pool_threads(const thread_pool *pool);
/* The slowest_core_lag of its threads; 0 for NULL. */
double pool_lag(const thread_pool *pool);

/* Claims the workers. Returns NULL, which the calls below take as "the caller alone", if `pool` is
 * NULL, has one thread or is in use. */
thread_pool *pool_enter(thread_pool *pool);
void pool_leave(thread_pool *entered);

/* Runs tasks 0 to count - 1 and waits for them. Thread t starts on the t-th even share, so equal
 * splits keep data on one core from loop to loop; a thread that is done takes from the others'
 * ends, so a slow or absent worker holds up at most the task that it has begun. */
void pool_for(thread_pool *entered, pool_task *task, void *user, size_t count);
