/* Attention with tensor instructions. A warp takes 16 queries and 64 columns of the values, and 32
 * keys at a time. It needs no local memory.
 *
 * The queries are multiplied as a product's weights are, so an item gets two queries' scores for
 * two of every eight keys. Those are then the weights of the values, in the same registers, since
 * the order within the depth is free. So is the order of the columns, and an item takes whole
 * quads. */

#define KEYS (ROWS * BAND)
/* Of the columns. In each, an item loads one quad of a value. */
#define PARTS (GPU_ATTENTION_COLUMNS / (ROWS * BAND))
#define EACH_SUM(i, j, p)                                                                          \
  EACH (i, ROWS)                                                                                   \
    EACH (j, COLUMNS)                                                                              \
      EACH (p, PAIR)

INLINE uint4 word_of(const float *x) {
#ifdef HALVES
  uint4 halves;
  vstore_half8_rte((float8)(x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7]), 0, (half *)&halves);
  return halves;
#else
  return as_uint4((float4)(x[0], x[1], x[2], x[3]));
#endif
}

/* What lies past the row's end reads as nothing. */
INLINE uint4 load_word(memory m, const gpu_matrices *x, uint matrix, uint row, uint column,
                       uint end) {
  if (column >= end) return 0;
#ifdef HALVES
  int at = row_start(x, matrix, row) + (int)column;
  return *AS(uint4, AS(ushort, address(m, x->starts.place)) + at);
#else
  return as_uint4(load_row(m, x, matrix, row, column, end));
#endif
}

/* From the words of an item's two queries. */
INLINE void set_weights(words *w, const uint4 *x) {
  w->weights[0] = (uint4)(x[0].x, x[1].x, x[0].y, x[1].y);
  w->weights[1] = (uint4)(x[0].z, x[1].z, x[0].w, x[1].w);
}

/* Another item's value, among the four that share a query. */
INLINE float neighbours(float x, uint distance) { return as_float(exchange(as_int(x), distance)); }

/* Which row of the other operand, a key or a quad of columns, an item's sum belongs to. */
INLINE uint own_row(uint band, uint p) { return band * BAND + get_local_id(0) % RUN * PAIR + p; }

INLINE void score_keys(memory m, const gpu_attention_args *a, uint matrix, uint query,
                       uint first_key, float (*scores)[COLUMNS][PAIR]) {
  sums s = {{{{0}}}};
  uint last = a->keys - 1, in_band = get_local_id(0) / RUN % BAND;
#pragma unroll 2
  for (uint first = 0; first < a->depth; first += RUN * PER_WORD) {
    uint at = first + get_local_id(0) % RUN * PER_WORD;
    words w;
    uint4 queries[COLUMNS];
    EACH (j, COLUMNS)
      queries[j] =
          load_word(m, &a->query, matrix, min(query + j * BAND, a->queries - 1), at, a->depth);
    EACH (i, ROWS)
      w.input[i] =
          load_word(m, &a->key, matrix, min(first_key + i * BAND + in_band, last), at, a->depth);
    set_weights(&w, queries);
    multiply(&s, &w);
  }
  EACH_SUM (i, j, p) {
    uint key = first_key + own_row(i, p), row = min(query + j * BAND, a->queries - 1);
    float mask = mask_at(m, a, matrix, row, min(key, last));
    scores[i][j][p] = key > last ? -INFINITY : masked(a, sum_at(&s, i, j, p), mask);
  }
}

INLINE void weigh_values(memory m, const gpu_attention_args *a, uint matrix, uint first_key,
                         uint first_column, float (*weights)[COLUMNS][PAIR], sums *s) {
  uint column = min(first_column + (uint)get_local_id(0) / RUN % BAND * 4, a->width - 4);
  EACH (run, KEYS / RUN / PER_WORD) {
    float values[ROWS][PER_WORD], own[COLUMNS][PER_WORD];
    EACH (e, PER_WORD) {
      uint band = (run * PER_WORD + e) / PAIR, key = first_key + own_row(band, e % PAIR);
      EACH (j, COLUMNS) own[j][e] = weights[band][j][e % PAIR];
      float4 x = load_row(m, &a->value, matrix, min(key, a->keys - 1), column, a->width);
      EACH (i, ROWS) values[i][e] = as_float(as_int(lane_of(x, i)) & -(key < a->keys));
    }
    words w;
    uint4 queries[COLUMNS] = {word_of(own[0]), word_of(own[1])};
    EACH (i, ROWS) w.input[i] = word_of(values[i]);
    set_weights(&w, queries);
    multiply(s, &w);
  }
}

KERNEL(gpu_attention_args a) {
  BEGIN();
  uint matrix = get_group_id(0);
  uint first_column = take_digit(&matrix, a.column_tiles) * GPU_ATTENTION_COLUMNS;
  uint query =
      (take_digit(&matrix, a.query_tiles) * GROUP + get_local_id(0)) / WARP * GPU_WARP_QUERIES;
  if (query >= a.queries) return;
  uint start = narrow_keys(m, &a, matrix, query, GPU_WARP_QUERIES);
  query += get_local_id(0) / RUN % BAND;
  float weighted[PARTS][ROWS][COLUMNS][PAIR] = {{{{0}}}}, totals[COLUMNS], tops[COLUMNS];
  EACH (j, COLUMNS) {
    tops[j] = sink_of(m, &a, matrix, min(query + j * BAND, a.queries - 1));
    totals[j] = get_local_id(0) % RUN ? 0 : sink_weight(tops[j]);
  }

#pragma unroll 1
  for (uint first_key = start; first_key < a.keys; first_key += KEYS) {
    float scores[ROWS][COLUMNS][PAIR], kept[COLUMNS];
    score_keys(m, &a, matrix, query, first_key, scores);
    EACH (j, COLUMNS) {
      float top = tops[j];
      EACH (i, ROWS)
        EACH (p, PAIR) top = fmax(top, scores[i][j][p]);
      top = fmax(top, neighbours(top, 1));
      top = fmax(top, neighbours(top, 2));
      float base = top == -INFINITY ? 0 : top; /* scores that are all -infinity weigh nothing */
      kept[j] = exp(tops[j] - base);
      tops[j] = top;
      totals[j] *= kept[j];
      EACH (i, ROWS)
        EACH (p, PAIR) totals[j] += scores[i][j][p] = exp(scores[i][j][p] - base);
    }
    EACH (part, PARTS) {
      sums s = {{{{0}}}};
      weigh_values(m, &a, matrix, first_key, first_column + part * ROWS * BAND, scores, &s);
      EACH_SUM (i, j, p)
        weighted[part][i][j][p] = mad(weighted[part][i][j][p], kept[j], sum_at(&s, i, j, p));
    }
  }

  EACH (j, COLUMNS) {
    float total = totals[j] + neighbours(totals[j], 1);
    total += neighbours(total, 2);
    EACH (part, PARTS)
      EACH (p, PAIR) {
        uint row = query + j * BAND, column = first_column + own_row(part, p) * 4;
        float(*x)[COLUMNS][PAIR] = weighted[part];
        if (row < a.queries && column < a.width)
          store_results(m, &a, matrix, row, column,
                        (float4)(x[0][j][p], x[1][j][p], x[2][j][p], x[3][j][p]), total);
      }
  }
}
