/* Attention, for four queries and some columns of the values.
 *
 * Keys come a tile at a time. Four work-items share each key's products with the queries. Then each
 * item turns one score into a weight, against its query's running maximum. Last, each weighs a quad
 * of columns for some of the tile's keys. */

#define KEYS (GROUP / 4)
#define QUADS (GPU_ATTENTION_COLUMNS / 4)
#define PARTS (GROUP / QUADS)

INLINE void score_key(memory m, const gpu_attention_args *a, uint matrix, uint first_query,
                      uint key, local float *scores) {
  float4 sums[GPU_QUERIES] = {0};
#pragma unroll 4
  for (uint i = get_local_id(0) % 4 * 4; i < a->depth; i += 16) {
    float4 k = load_row(m, &a->key, matrix, min(key, a->keys - 1), i, a->depth);
    EACH (q, GPU_QUERIES) {
      float4 x = load_row(m, &a->query, matrix, min(first_query + q, a->queries - 1), i, a->depth);
      bool whole = a->key.starts.place.form & GPU_QUADS;
      sums[q] = (whole ? -1 : LANES < (int)(a->depth - i)) ? mad(x, k, sums[q]) : sums[q];
    }
  }
  EACH (q, GPU_QUERIES)
    scores[q * GROUP + get_local_id(0)] = sums[q].x + sums[q].y + sums[q].z + sums[q].w;
}

KERNEL(gpu_attention_args a) {
  BEGIN();
  local float4 shared[GPU_QUERIES * GROUP], scores[GPU_QUERIES][KEYS / 4], weights[KEYS + 1],
      totals[PARTS];
  uint matrix = get_group_id(0), item = get_local_id(0), part = item / QUADS;
  uint column = take_digit(&matrix, a.column_tiles) * GPU_ATTENTION_COLUMNS + item % QUADS * 4;
  uint first_query = take_digit(&matrix, a.query_tiles) * GPU_QUERIES;
  uint own_query = item / KEYS, own_key = item % KEYS;
  float4 weighted[GPU_QUERIES] = {0}, total = 0; /* the second has a lane for each query */
  uint start = narrow_keys(m, &a, matrix, first_query, GPU_QUERIES);
  float sinks[GPU_QUERIES];
  EACH (q, GPU_QUERIES) sinks[q] = sink_of(m, &a, matrix, min(first_query + q, a.queries - 1));
  float top = lane_of((float4)(sinks[0], sinks[1], sinks[2], sinks[3]), own_query);
  if (part == 0)
    total = (float4)(sink_weight(sinks[0]), sink_weight(sinks[1]), sink_weight(sinks[2]),
                     sink_weight(sinks[3]));

#pragma unroll 1
  for (uint first_key = start; first_key < a.keys; first_key += KEYS) {
    uint last = a.keys - 1, key = min(first_key + own_key, last);
    float4 values[KEYS / PARTS];
    EACH (j, KEYS / PARTS)
      values[j] = load_row(m, &a.value, matrix, min(first_key + part + j * PARTS, last),
                           column < a.width ? column : 0, a.width);
    float mask = mask_at(m, &a, matrix, min(first_query + own_query, a.queries - 1), key);
    score_key(m, &a, matrix, first_query, first_key + item / 4, (local float *)shared);
    barrier(CLK_LOCAL_MEM_FENCE);

    float4 parts = shared[item];
    float score = first_key + own_key > last
                      ? -INFINITY
                      : masked(&a, parts.x + parts.y + parts.z + parts.w, mask);
    ((local float *)scores)[item] = score;
    barrier(CLK_LOCAL_MEM_FENCE);

    float4 tops = top;
    EACH (i, KEYS / 4) tops = fmax(tops, scores[own_query][i]);
    float before = top;
    top = fmax(fmax(tops.x, tops.y), fmax(tops.z, tops.w));
    float base = top == -INFINITY ? 0 : top; /* scores that are all -infinity weigh nothing */
    ((local float *)weights)[own_key * GPU_QUERIES + own_query] = exp(score - base);
    if (own_key == 0) ((local float *)weights)[KEYS * GPU_QUERIES + own_query] = exp(before - base);
    barrier(CLK_LOCAL_MEM_FENCE);

    float4 kept = weights[KEYS];
    total *= kept;
    EACH (q, GPU_QUERIES) weighted[q] *= lane_of(kept, q);
    EACH (j, KEYS / PARTS) {
      if (first_key + part + j * PARTS > last) continue;
      float4 weight = weights[part + j * PARTS];
      total += weight;
      EACH (q, GPU_QUERIES) weighted[q] = mad(values[j], lane_of(weight, q), weighted[q]);
    }
  }

  EACH (q, GPU_QUERIES) shared[q * GROUP + item] = weighted[q];
  if (item % QUADS == 0) totals[part] = total;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint q = part; q < GPU_QUERIES && first_query + q < a.queries && column < a.width;
       q += PARTS) {
    float4 sum = 0;
    float divisor = 0;
    EACH (p, PARTS) {
      divisor += ((local float *)totals)[p * GPU_QUERIES + q];
      sum += shared[q * GROUP + p * QUADS + item % QUADS];
    }
    store_results(m, &a, matrix, first_query + q, column, sum, divisor);
  }
}
