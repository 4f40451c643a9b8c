/* Filters that run as Winograd's tiles. A panel holds the words of each position in turn. */
#pragma once

#include "backends/cpu_acc/kernels/winograd.h"
#include "backends/cpu_acc/products/methods/scaled.h"

static inline winograd_form winograd_form_of(const filter_layout *l) {
  return winograd_forms[l->form];
}

/* The outputs of a tile along one axis. A line lies along the axis that has several taps. */
static inline size_t winograd_outputs(const tap_map *axis, winograd_form form) {
  return axis->taps > 1 ? form.outputs : 1;
}

static inline size_t winograd_tile_pixels(const filter_layout *l) {
  return winograd_outputs(&l->axes[HEIGHT], winograd_form_of(l)) *
         winograd_outputs(&l->axes[WIDTH], winograd_form_of(l));
}

/* A dilated window's tiles interleave: each takes every `dilation`th pixel of a block. */
static inline size_t winograd_tiles_along(const tap_map *axis, winograd_form form, size_t pixels) {
  size_t block = winograd_outputs(axis, form) * axis->dilation;
  return pixels / block * axis->dilation + MIN(pixels % block, axis->dilation);
}

/* In winograd_run.c. */
size_t winograd_work_size(const filter *f, size_t rows, size_t width);
void winograd_run(const pipeline *p, const stage *s, const stage_job *job);
