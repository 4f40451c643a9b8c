/* Builds a chain: a kernel's epilogue, as a short list of elementwise instructions. */
#pragma once

#include "backends/gpu_acc/planner.h"
#include "base/half.h"

enum { GPU_MOST_HELD = 24 };

/* It is plain data, so restoring a copy undoes a layer that did not fit. */
typedef struct chain_builder {
  gpu_planner *planner;
  size_t count, row; /* of the elements that it runs on, and of those in a row of quads */
  bool may_widen, is_wide;
  bool stores_halves; /* in float16 mode */
  bool is_full;       /* something did not fit */
  bool is_closed;     /* a value that no later layer may read is yet to be rounded by its store */
  gpu_chain chain;
  gpu_view operands[GPU_CHAIN_OPERANDS];
  int operand_count;
  struct held_tensor {
    ulna_id id;
    int value;
    int32_t reads; /* that are left; 0 for a tensor that was loaded */
  } held[GPU_MOST_HELD];
  int held_count;
} chain_builder;

/* The kernel's own result. */
#define CHAIN_RESULT 0

chain_builder chain_start(gpu_planner *p, size_t count, size_t row);

/* These return the value that they make. */
typedef struct chain_instruction {
  gpu_op op;
  int a, b;
  unsigned k[4];
  int c;
} chain_instruction;
int chain_add(chain_builder *c, chain_instruction step);
#define CHAIN(c, ...) chain_add(c, (chain_instruction){__VA_ARGS__})
int chain_integer(chain_builder *c, int64_t value);
/* A tensor's stored values, broadcast to a shape of the chain's size. This counts as a read. */
int chain_read(chain_builder *c, ulna_id id, const ulna_shape *shape);
int chain_load(chain_builder *c, const gpu_view *v);
/* The real value of what `t` stores. */
int chain_real(chain_builder *c, const tensor *t, int stored);
/* What `t` stores for a real value, or for `factor` times a number of its steps. */
int chain_from_real(chain_builder *c, const tensor *t, int real, output_range range);
int chain_from_steps(chain_builder *c, const tensor *t, int steps, float factor,
                     output_range range);

void chain_store(chain_builder *c, const gpu_view *v, int value);
/* Records that a value holds a tensor. chain_end stores it if a layer outside the chain reads it.
 */
void chain_hold(chain_builder *c, ulna_id id, int value);
/* Fuses as many of the following layers as fit. */
void chain_absorb(chain_builder *c);
/* True if the tensor is all that is left to store, has one read left, and is the newest value. */
bool chain_ends_in(const chain_builder *c, ulna_id id);
/* Stores what is still needed, writes the chain into the launch's arguments, and pushes it. */
void chain_end(chain_builder *c, gpu_launch *l, gpu_chain *args);
/* Calls chain_hold for the layer's output, chain_absorb and chain_end. */
void chain_finish(chain_builder *c, const layer_call *call, int value, gpu_launch *l,
                  gpu_chain *args);
/* Ends a chain that is a launch of its own. */
void chain_end_alone(chain_builder *c);

/* Adds an elementwise layer that GpuAcc does not decline. */
void chain_lower(chain_builder *c, const layer_call *call);
