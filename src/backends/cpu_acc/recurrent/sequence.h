/* The steps of recurrent layers: a cell that runs over a sequence, and Svdf. */
#pragma once

#include "backends/cpu_acc/planning/planner.h"
#include "backends/cpu_acc/recurrent/pack.h"

#define MOST_TOGETHER 48

typedef struct sequence_args {
  const packed_cell *cell;
  cell_geometry g;
  size_t tasks;
  size_t together; /* batch entries that share each product */
  size_t slices;   /* of the recurrent matrix's panels, that threads share out in each time step */
  const cpu_info *cpu;
  tensor lengths;
  const char *input, *hidden, *state;
  char *output, *last_hidden, *last_state;
} sequence_args;

/* Takes a list of cells, whose tasks follow each other. */
step_task sequence_run;
/* Takes one cell of one task, and shares out its slices. */
step_leading sequence_lead;
size_t sequence_scratch_size(const packed_cell *c, size_t together);

const char *acc_svdf_declines(const layer_call *call);
ULNA_MUST_CHECK ulna_status acc_svdf_pack(const compile_request *request, const layer_call *call,
                                          void **packed);
ULNA_MUST_CHECK ulna_status acc_svdf_plan(planner *p, const layer_call *call);
