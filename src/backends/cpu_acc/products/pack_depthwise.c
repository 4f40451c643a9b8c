/* Packing the blocks of depthwise filters. */
#include "backends/cpu_acc/products/packer.h"

#include "base/half.h"

/* `words` is one lane of a block, whose rows are `width` words apart. */
static void pack_quads(const filter_layout *l, const float *values, uint32_t *words) {
  size_t height = l->axes[HEIGHT].taps, across = taps_across(l), width = l->width,
         planes = l->planes;
  for (size_t y = 0; y < height; y++) {
    for (size_t x = 0; x < across; x++) {
      size_t slot = quad_slot(l->order, height, y, x);
      int8_t *byte = (int8_t *)(words + slot / 4 * planes * width) + slot % 4;
      int32_t value = (int32_t)values[y * across + x], first = CLAMP(value, INT8_MIN, INT8_MAX);
      *byte = (int8_t)first;
      if (planes == 2) byte[4 * width] = (int8_t)(value - first);
    }
  }
}

static void pack_floats(const filter_layout *l, const float *values, uint32_t *words) {
  size_t height = l->axes[HEIGHT].taps, across = taps_across(l), width = l->width;
  for (size_t x = 0; x < across; x++)
    for (size_t y = 0; y < height; y++, words += width) *words = float_bits(values[y * across + x]);
}

void pack_depthwise_block(const packer *p, uint32_t *block, size_t index) {
  const filter_layout *l = p->l;
  size_t header_size = header_rows(p->f->finish.kind), channel = index * l->width % p->f->groups;
  bool quads = l->method == METHOD_QUAD_DEPTHWISE;
  const float *values = (const float *)p->rows;
  memset(block, 0, l->matrix_size);
  for (size_t i = 0; i < l->width; i++, channel = channel + 1 == p->f->groups ? 0 : channel + 1) {
    read_column(p, find_column(p, channel, 0), p->rows);
    int32_t sum = 0;
    for (size_t tap = 0; !p->real && tap < l->run_length; tap++) sum += (int32_t)values[tap];
    uint32_t *words = block + (quads ? i % 16 / 4 * p->gemm->lanes + i / 16 * 4 + i % 4 : i);
    write_header(p, channel, 1, &sum, words, l->width);
    (quads ? pack_quads : pack_floats)(l, values, words + header_size * l->width);
  }
}
