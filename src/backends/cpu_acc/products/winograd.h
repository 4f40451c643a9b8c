/* Filters that run as Winograd's tiles. A panel holds the steps of each position in turn. */
#pragma once

#include "backends/cpu_acc/kernels/winograd.h"
#include "backends/cpu_acc/products/filter.h"

/* Gives a dense filter with constant weights the form that saves most, if any does. */
void winograd_choose(const layer_call *call, filter *f);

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

/* What a tile takes for each of its positions, in products of two elements. */
double winograd_position_cost(const filter *f);
