/* Threads that share a model, cancelling, jobs and forks. */
#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include "base/os/thread.h"
#include "rig.h"

enum { THREADS = 8, LARGE = 1 << 18 };

static void define_doubling(rig *r) {
  ulna_id x = input(r, r->net, ULNA_FLOAT32, SHAPE(OPEN)), y = binary(r, r->net, "add", x, x);
  SET_OUTPUTS(r, r->net, y);
}

static void start_doubling(rig *r) {
  define_doubling(r);
  start(r);
}

/* Asserts nothing itself, since it runs on other threads and in other processes. */
static bool doubles(ulna_context *c, float seed, size_t count) {
  float *x = malloc(count * sizeof *x);
  for (size_t i = 0; i < count; i++) x[i] = seed + (float)i;
  bool right = !ulna_context_resize_input(c, 0, &SHAPE((int64_t)count)) &&
               !ulna_context_bind_input(c, 0, x, count * sizeof *x) && !ulna_context_run(c);
  const float *y = ulna_context_output(c, 0)->data;
  for (size_t i = 0; right && i < count; i++) right = y[i] == 2 * x[i];
  free(x);
  return right;
}

/* ---- Sharing ---- */

typedef struct caller {
  os_thread thread;
  ulna_context *context;
  int index, runs;
  bool right;
} caller;

static void *keep_doubling(void *argument) {
  caller *c = argument;
  for (int i = 0; c->right && i < c->runs; i++)
    c->right =
        doubles(c->context, (float)(c->index * 20000 + i), i % 2000 ? 1 + (size_t)i % 7 : LARGE);
  return NULL;
}

static void double_at_once(caller callers[THREADS], int runs) {
  for (caller *c = callers; c < callers + THREADS; c++) {
    *c = (caller){.context = c->context, .index = (int)(c - callers), .runs = runs, .right = true};
    assert_int_equal(thread_start(&c->thread, keep_doubling, c), 0);
  }
  for (caller *c = callers; c < callers + THREADS; c++) {
    thread_join(c->thread);
    assert_true(c->right);
  }
}

/* Once each thread has met its eight shapes, 100,000 runs allocate nothing. */
static void share(rig *r, ulna_model *const *models, size_t count) {
  caller callers[THREADS];
  for (size_t i = 0; i < THREADS; i++)
    assert_ok(ulna_context_create(models[i % count], &callers[i].context));
  double_at_once(callers, 8);
  long allocations = r->allocations;
  double_at_once(callers, test_rounds(100000 / THREADS / (int)count));
  assert_int_equal(r->allocations, allocations);
  for (size_t i = 0; i < THREADS; i++) ulna_context_destroy(callers[i].context);
}

SCENARIO(threads_share_a_model) {
  start_doubling(r);
  share(r, &r->model, 1);
}

SCENARIO(models_share_a_pool) {
  ulna_model *models[THREADS];
  define_doubling(r);
  for (size_t i = 0; i < THREADS; i++)
    assert_ok(ulna_model_create(r->net, &r->options, &models[i]));
  share(r, models, THREADS);
  for (size_t i = 0; i < THREADS; i++) ulna_model_destroy(models[i]);
}

/* ---- Forking ---- */

#ifndef _WIN32
static bool child_goes_on(rig *r, ulna_queue *queue) {
  ulna_status refusal = ulna_queue_submit(queue, &(ulna_job){r->context});
  ulna_queue_destroy(queue);
  return refusal && doubles(r->context, 2, LARGE);
}

SCENARIO(a_forked_child_goes_on) {
#if defined(__SANITIZE_THREAD__)
  return; /* the sanitizer forbids new threads after a fork */
#endif
  start_doubling(r);
  ulna_queue *queue;
  assert_ok(ulna_queue_create(NULL, &queue));
  assert_true(doubles(r->context, 1, LARGE));
  pid_t child = fork();
  if (child == 0) _exit(!child_goes_on(r, queue));
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
  assert_true(doubles(r->context, 3, LARGE));
  ulna_queue_destroy(queue);
}

TEST(a_child_takes_over_a_held_lock) {
  fork_safe_lock lock = 0;
  lock_acquire(&lock);
  pid_t child = fork();
  if (child == 0) _exit(!lock_try(&lock) || lock_try(&lock));
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
  assert_false(lock_try(&lock));
}
#endif

/* Called halfway through a run, which is how a child finds the context of another thread. */
static ulna_status use_again(void *context) {
  assert_error(ulna_context_run(context), ULNA_ERROR_ARGUMENT, "create another context");
  return ulna_status_create(ULNA_ERROR_CANCELLED, "it was refused");
}

SCENARIO(a_context_halfway_through_a_run_is_refused) {
  start_doubling(r);
  assert_ok(ulna_context_resize_input(r->context, 0, &SHAPE(1)));
  assert_ok(ulna_context_bind_input(r->context, 0, &(float){1}, sizeof(float)));
  ulna_context_set_poll(r->context, use_again, r->context);
  assert_error(ulna_context_run(r->context), ULNA_ERROR_CANCELLED, "it was refused");
  ulna_context_set_poll(r->context, NULL, NULL);
  assert_true(doubles(r->context, 1, LARGE));
}

/* ---- Cancelling and jobs ---- */

static const bool forever = true, at_once = false;

/* A loop that runs for as long as its input is true, with no step in it. */
static void start_spinning(rig *r) {
  ulna_network *same = new_body(r);
  ulna_id inner = input(r, same, ULNA_BOOL, SHAPE(1)), x = input(r, r->net, ULNA_BOOL, SHAPE(1));
  SET_OUTPUTS(r, same, inner);
  START_WITH_OUTPUTS(r, ADD(r, r->net, "While", READS(x),
                            WITH(ULNA_BODY("condition", same), ULNA_BODY("body", same))));
}

typedef struct canceller {
  ulna_context *context;
  atomic_bool stop;
} canceller;

static void *keep_cancelling(void *argument) {
  for (canceller *c = argument; !c->stop; thread_yield()) ulna_context_cancel(c->context);
  return NULL;
}

SCENARIO(a_run_is_cancelled_and_the_next_is_not) {
  start_spinning(r);
  feed(r, 0, &forever, 1);
  canceller c = {r->context};
  os_thread thread;
  assert_int_equal(thread_start(&thread, keep_cancelling, &c), 0);
  assert_error(ulna_context_run(r->context), ULNA_ERROR_CANCELLED, "cancelled");
  c.stop = true;
  thread_join(thread);
  feed(r, 0, &at_once, 1);
  run(r);
  check_output(r, 0, &at_once, 1);
}

typedef struct ledger {
  ulna_context *contexts[5];
  char endings[8]; /* 'a' for the first context, in capitals if it was cancelled */
  atomic_int count;
} ledger;

static void note_ending(void *user, ulna_context *context, ulna_status status) {
  ledger *l = user;
  int index = 0;
  while (l->contexts[index] != context) index++;
  l->endings[l->count++] = (char)((status ? 'A' : 'a') + index);
}

static ulna_status submit(ulna_queue *queue, ledger *l, int index, ulna_priority priority) {
  return ulna_queue_submit(queue, &(ulna_job){l->contexts[index], priority, note_ending, l});
}

SCENARIO(jobs_run_by_priority) {
  start_spinning(r);
  ledger l = {0};
  for (size_t i = 0; i < COUNT_OF(l.contexts); i++) {
    assert_ok(ulna_context_create(r->model, &l.contexts[i]));
    assert_ok(ulna_context_bind_input(l.contexts[i], 0, i ? &at_once : &forever, 1));
  }
  ulna_queue *queue;
  assert_ok(ulna_queue_create(&(ulna_queue_options){r->options.runtime, .capacity = 3}, &queue));
  assert_ok(submit(queue, &l, 0, ULNA_PRIORITY_HIGH));
  assert_error(submit(queue, &l, 0, ULNA_PRIORITY_HIGH), ULNA_ERROR_ARGUMENT, "has not ended");
  assert_ok(submit(queue, &l, 1, ULNA_PRIORITY_LOW));
  assert_ok(submit(queue, &l, 2, ULNA_PRIORITY_NORMAL));
  /* There is room for a third once the endless job has begun. */
  for (ulna_status full; (full = submit(queue, &l, 3, ULNA_PRIORITY_HIGH)); thread_yield())
    assert_error(full, ULNA_ERROR_LIMIT, "full");
  assert_error(submit(queue, &l, 4, ULNA_PRIORITY_HIGH), ULNA_ERROR_LIMIT, "full");
  ulna_queue_cancel(queue, l.contexts[2]);
  assert_ok(submit(queue, &l, 4, ULNA_PRIORITY_NORMAL));
  ulna_queue_cancel(queue, l.contexts[0]);
  assert_ok(ulna_queue_wait(queue, l.contexts[1]));
  assert_error(ulna_queue_wait(queue, l.contexts[0]), ULNA_ERROR_CANCELLED, "cancelled");
  ulna_queue_destroy(queue);
  assert_string_equal(l.endings, "CAdeb");
  for (size_t i = 0; i < COUNT_OF(l.contexts); i++) ulna_context_destroy(l.contexts[i]);
}
