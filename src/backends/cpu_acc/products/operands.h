/* The steps around a pipeline: those that prepare its operands, and the one that spreads its
 * phases. */
#pragma once

#include "backends/cpu_acc/products/pipeline.h"

/* A MatMul of two int16 tensors is no pipeline, and has a step of its own. */
bool multiplies_words(const layer_call *call);
layer_planner plan_words;

/* Packs constant weights for the model, or shares those of an earlier layer. Leaves `*packed` NULL
 * if they are not constant. */
ULNA_MUST_CHECK ulna_status pack_constants(const compile_request *request, const layer_call *call,
                                           void **packed);

/* One filter's part in that. An unrolled recurrence uses the same weights again and again, so
 * `earlier`, which may be NULL, may have packed them. */
ULNA_MUST_CHECK ulna_status pack_filter(const compile_request *request, const layer_call *call,
                                        const filter *earlier, filter *f);

/* Adds a step that packs the layer's weights and bias in each run, and tells the stage where. */
void schedule_packing(schedule *s, const layer_call *call, stage *into);

/* Adds a step that quantises a float source in `units` equal parts, and makes the result the
 * source.
 */
void plan_dynamic_quantization(planner *p, const filter *f, input_rounding rounding, size_t count,
                               size_t units, image_source *source);

/* Adds a step that puts the planes of each window side by side in the channels, and makes the
 * result the source. `geometry` is the packed one. */
void schedule_depth(schedule *s, const filter *f, const window_geometry *geometry,
                    image_source *source);

/* The packed window of a TransposedConv. Its outputs cover the layer's. */
window_geometry transposed_window(const filter *f, const window_geometry *layer_window);

/* How its phases move to their pixels of the output, which are `pitch` bytes apart and then go
 * through the chain, if there is one. NULL if memory ran out. */
spreading *spreading_of(schedule *s, const filter *f, const window_geometry *layer_window,
                        size_t pitch, chain *then);
/* Adds a step that moves them all, for a stage that does not do so band by band. */
void schedule_spreading(schedule *s, spreading *how, const stage *maker, size_t images,
                        buffer_id output);
