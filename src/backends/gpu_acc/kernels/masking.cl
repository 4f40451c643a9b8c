/* Attention's mask, for both of its kernels. It follows src/layers/attention.h, and in a CACHED
 * build src/layers/cached_attention.h. */

#ifdef CACHED
INLINE global const gpu_entry *entry_of(memory m, const gpu_attention_args *a, uint matrix) {
  return TABLE(gpu_entry, a->reading.entries) + quotient(matrix, a->reading.key_heads);
}

INLINE int position_of(memory m, const gpu_attention_args *a, uint matrix, uint query) {
  return entry_of(m, a, matrix)->first_query + (int)quotient(query, a->query.section);
}
#endif

/* Ends the keys after the last that `count` queries can see, and returns the first. */
INLINE uint narrow_keys(memory m, gpu_attention_args *a, uint matrix, uint query, uint count) {
#ifdef CACHED
  int last = position_of(m, a, matrix, min(query + count, a->queries) - 1);
  a->keys = clamp(add_sat(last + 1, a->reading.right_window), 0, entry_of(m, a, matrix)->keys);
  return max(sub_sat(position_of(m, a, matrix, query), a->reading.left_window), 0);
#else
  return 0;
#endif
}

/* The score of a key that has no value, with which a query's running maximum starts. */
INLINE float sink_of(memory m, const gpu_attention_args *a, uint matrix, uint query) {
#ifdef CACHED
  uint head = take_digit(&matrix, a->reading.key_heads) * a->query.section.value;
  if (a->reading.has_sinks)
    return TABLE(float, a->reading.sinks)[head + take_digit(&query, a->query.section)];
#endif
  return -INFINITY;
}

/* Its weight against that maximum: 1, or NaN if it is not finite. */
INLINE float sink_weight(float sink) { return sink == -INFINITY ? 0 : sink - sink + 1; }

INLINE float mask_at(memory m, const gpu_attention_args *a, uint matrix, uint query, uint key) {
#ifdef CACHED
  int ahead = (int)key - position_of(m, a, matrix, query);
  if (ahead > a->reading.right_window || -ahead > a->reading.left_window) return -INFINITY;
#endif
  return a->has_mask ? load_row(m, &a->mask, matrix, query, key, key + 1).x : 0;
}

INLINE float masked(const gpu_attention_args *a, float product, float mask) {
  float score = product * a->scale;
#ifdef CACHED
  if (a->reading.soft_cap > 0) score = a->reading.soft_cap * tanh(score / a->reading.soft_cap);
#endif
  return a->hides && mask <= a->hiding ? mask : score + mask;
}

/* Makes a quad of results again, from only the values that the mask does not omit. */
INLINE float4 attend_to_kept(memory m, const gpu_attention_args *a, uint matrix, uint query,
                             uint column) {
  float4 sum = 0, hidden_sum = 0;
  float top = sink_of(m, a, matrix, query), total = sink_weight(top);
  float hidden_top = -INFINITY, hidden_count = 0;
  bool has_keys = false;
#pragma unroll 1
  for (uint key = 0; key < a->keys; key++) {
    float mask = mask_at(m, a, matrix, query, key), product = 0;
    if (mask == -INFINITY) continue;
    has_keys = true;
    float4 value = load_row(m, &a->value, matrix, key, column, a->width);
    if (mask <= a->hiding) {
      /* Such scores lie so far apart that only the largest have any weight. */
      if (mask > hidden_top) hidden_sum = hidden_count = 0;
      hidden_top = fmax(hidden_top, mask);
      if (mask == hidden_top) hidden_sum += value;
      hidden_count += mask == hidden_top;
      continue;
    }
#pragma unroll 1
    for (uint i = 0; i < a->depth; i += 4) {
      float4 terms = load_row(m, &a->query, matrix, query, i, a->depth) *
                     load_row(m, &a->key, matrix, key, i, a->depth);
      terms = LANES < (int)(a->depth - i) ? terms : 0;
      product += terms.x + terms.y + terms.z + terms.w;
    }
    float score = masked(a, product, mask), before = top;
    top = fmax(top, score);
    float base = top == -INFINITY ? 0 : top, kept = exp(before - base), weight = exp(score - base);
    total = total * kept + weight;
    sum = sum * kept + value * weight;
  }
  if (hidden_top > top && !isnan(total)) return hidden_sum / hidden_count;
  return has_keys ? sum / total : 0;
}

/* What weights of 0 make of a quad of the values' columns. */
INLINE float4 attend_to_none(memory m, const gpu_attention_args *a, uint matrix, uint column) {
  float4 sum = 0;
#pragma unroll 1
  for (uint key = 0; key < a->keys; key++)
    sum += 0 * load_row(m, &a->value, matrix, key, column, a->width);
  return sum;
}

/* Stores a weighted `sum` over its weights' `total`. An omitted value, at its weight of 0, can only
 * show as NaN. So does a row with no key. */
INLINE void store_results(memory m, const gpu_attention_args *a, uint matrix, uint query,
                          uint column, float4 sum, float total) {
  float4 y = a->keys ? sum * (1 / total) : 0;
  if (a->clears_nans && !(total > 0)) y = attend_to_none(m, a, matrix, column);
  if (a->omits && any(isnan(y))) y = attend_to_kept(m, a, matrix, query, column);
  store_row(m, &a->output, matrix, query, column, a->width, y);
}
