/* Attention, for a few queries and some columns of the values.
 *
 * Keys come a tile at a time. Four work-items share each key's scores, and then each item weighs a
 * quad of columns for some of the tile's keys, against a running maximum of its own. */

#define KEYS (GROUP / 4)
#define QUADS (GPU_ATTENTION_COLUMNS / 4)
#define PARTS (GROUP / QUADS)

INLINE float4 load_row(memory m, const gpu_matrices *x, uint matrix, uint row, uint column,
                       uint end) {
  int start = position(&x->starts.walk, matrix) + (int)row * x->row_step;
  int4 columns = (int)column + quad_lanes(min(end - column, 4U));
  return real(load(m, x->starts.place, start + columns * x->column_step));
}

INLINE void score_key(memory m, const gpu_attention_args *a, uint matrix, uint first_query,
                      uint key, local float *scores) {
  float4 sums[GPU_QUERIES] = {0};
#pragma unroll 4
  for (uint i = get_local_id(0) % 4 * 4; i < a->depth; i += 16) {
    float4 k = load_row(m, &a->key, matrix, min(key, a->keys - 1), i, a->depth);
    UNROLL for (uint q = 0; q < GPU_QUERIES; q++) {
      float4 x = load_row(m, &a->query, matrix, min(first_query + q, a->queries - 1), i, a->depth);
      bool whole = a->key.starts.place.form & GPU_QUADS;
      sums[q] = (whole ? -1 : LANES < (int)(a->depth - i)) ? fma(x, k, sums[q]) : sums[q];
    }
  }
  UNROLL for (uint q = 0; q < GPU_QUERIES; q++) scores[q * GROUP + get_local_id(0)] =
      sums[q].x + sums[q].y + sums[q].z + sums[q].w;
}

/* What exponents are measured from. Scores that are all -infinity weigh nothing. */
INLINE float base_of(float top) { return top == -INFINITY ? 0 : top; }

typedef struct share {
  float4 weighted;
  float top, total;
} share;

INLINE void add_share(share *s, float top, float total, float4 weighted) {
  float joint = fmax(s->top, top), old = exp(s->top - base_of(joint)),
        new = exp(top - base_of(joint));
  *s = (share){s->weighted * old + weighted * new, joint, s->total *old + total *new};
}

KERNEL(gpu_attention_args a) {
  BEGIN();
  local float4 shared[GPU_QUERIES * GROUP];
  local float2 totals[GPU_QUERIES][PARTS];
  uint matrix = get_group_id(0), item = get_local_id(0), part = item / QUADS;
  uint column = take_digit(&matrix, a.column_tiles) * GPU_ATTENTION_COLUMNS + item % QUADS * 4;
  uint first_query = take_digit(&matrix, a.query_tiles) * GPU_QUERIES;
  share shares[GPU_QUERIES];
  UNROLL for (uint q = 0; q < GPU_QUERIES; q++) shares[q] = (share){0, -INFINITY, 0};

  for (uint first_key = 0; first_key < a.keys; first_key += KEYS) {
    float4 values[KEYS / PARTS];
    UNROLL for (uint j = 0; j < KEYS / PARTS; j++) values[j] =
        load_row(m, &a.value, matrix, min(first_key + part + j * PARTS, a.keys - 1),
                 column < a.width ? column : 0, a.width);
    score_key(m, &a, matrix, first_query, first_key + item / 4, (local float *)shared);
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (uint j = 0; j < KEYS / PARTS; j++) {
      uint key = first_key + part + j * PARTS;
      UNROLL for (uint q = 0; q < GPU_QUERIES; q++) {
        if (key >= a.keys) continue;
        float4 parts = shared[q * KEYS + part + j * PARTS];
        float score = (parts.x + parts.y + parts.z + parts.w) * a.scale;
        if (a.has_mask)
          score +=
              load_row(m, &a.mask, matrix, min(first_query + q, a.queries - 1), key, key + 1).x;
        add_share(&shares[q], score, 1, values[j]);
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  UNROLL for (uint q = 0; q < GPU_QUERIES; q++) {
    shared[q * GROUP + item] = shares[q].weighted;
    if (item % QUADS == 0) totals[q][part] = (float2)(shares[q].top, shares[q].total);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint q = part; q < GPU_QUERIES && first_query + q < a.queries && column < a.width;
       q += PARTS) {
    float top = -INFINITY, total = 0;
    float4 weighted = 0;
    UNROLL for (uint p = 0; p < PARTS; p++) top = fmax(top, totals[q][p].x);
    UNROLL for (uint p = 0; p < PARTS; p++) {
      float weight = exp(totals[q][p].x - base_of(top));
      total += totals[q][p].y * weight;
      weighted += shared[q * GROUP + p * QUADS + item % QUADS] * weight;
    }
    int start =
        position(&a.output.starts.walk, matrix) + (int)(first_query + q) * a.output.row_step;
    store(m, a.output.starts.place, start + (int)column + LANES, min(a.width - column, 4U),
          bits(a.keys ? weighted / total : 0));
  }
}
