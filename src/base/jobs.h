/* A bounded queue of jobs in lanes of priority, with threads that perform them. */
#pragma once

#include <stdatomic.h>

#include "ulna/ulna.h"

#define JOB_LANES 3 /* the first is the most urgent */

typedef struct ulna_queue job_queue;

/* Part of the submitter's own record. Starts zeroed. */
typedef struct job {
  _Atomic(job_queue *) queue;  /* that holds it, until it has been performed */
  struct job *previous, *next; /* while it waits */
} job;

typedef struct job_actions {
  /* Called once a job is accepted, before any thread can see it. */
  void (*start)(job *j, const void *request);
  /* Called once for each accepted job. */
  void (*perform)(job *j, bool withdrawn);
} job_actions;

ULNA_MUST_CHECK ulna_status jobs_create(const ulna_allocator *allocator, int workers,
                                        size_t capacity, job_actions actions, job_queue **queue);
/* Withdraws the jobs that wait, and waits for the others. */
void jobs_destroy(job_queue *queue);

ULNA_MUST_CHECK ulna_status jobs_submit(job_queue *queue, job *j, int lane, const void *request);
/* Returns once no queue holds the job. */
ULNA_MUST_CHECK ulna_status jobs_wait(job_queue *queue, job *j);
/* If the job still waits, takes it out and performs it as withdrawn on this thread. */
void jobs_withdraw(job_queue *queue, job *j);
