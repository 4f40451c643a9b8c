/* Turning a product's sums into what its chain starts from. */

/* What a work-item needs for its quad of columns, which is the same in each of its rows. */
typedef struct column_terms {
  int4 bias, factors, zero_points, sums;
} column_terms;

INLINE column_terms terms_at(memory m, const gpu_product_args *a, uint channel, uint packed) {
  bool aligned = a->term_stride % 4 == 0;
  column_terms c = {terms_of(m, a->terms, a->row_stride, GPU_TERM_BIAS, channel, aligned)};
#ifdef BYTES
  c.factors = terms_of(m, a->terms, a->row_stride, GPU_TERM_FACTOR, channel, aligned);
  if (ROW_SUMS)
    c.zero_points = terms_of(m, a->terms, a->row_stride, GPU_TERM_ZERO_POINT, channel, aligned);
  c.sums = vload4(0, AS(int, address(m, place_in(a->weights_space, a->column_sums, 0))) + packed);
#endif
  return c;
}

/* The input position and the weight matrix of one of the product's matrices. */
INLINE uint2 matrix_at(memory m, const gpu_product_args *a, uint matrix) {
  return a->matrices == UINT_MAX ? (uint2)0 : TABLE(uint2, a->matrices)[matrix];
}

/* `row_total` is the sum of the row's inputs, with ROW_SUMS. */
INLINE int4 finish_quad(memory m, const gpu_product_args *a, const column_terms *c, sum4 total,
                        sum row_total, uint row) {
#ifdef BYTES
  int2 encoding = (int2)(0, a->zero_point);
  if (a->sums == SUMS_OF_ROUNDED)
    encoding = AS(int2, m.arena + a->encodings)[row * a->encoding_stride];
  exact4 steps = convert_exact4(total) - convert_exact4(c->sums) * (exact)encoding.y;
  if (ROW_SUMS)
    steps -= convert_exact4(c->zero_points) * (row_total - (exact)a->depth * encoding.y);
  if (a->sums != SUMS_OF_ROUNDED) return finish_sums(a->sums, steps, c->bias, c->factors);
  return bits(convert_float4(steps) * (as_float(encoding.x) * real(c->factors)) + real(c->bias));
#else
  return bits(total + real(c->bias));
#endif
}
