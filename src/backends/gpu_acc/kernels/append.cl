/* Gives CachedAttention's new queries and keys their rotary embeddings, and puts the keys and
 * values behind those that the caches hold. */

INLINE float load_element(memory m, const gpu_matrices *x, uint matrix, uint row, uint column) {
  global char *p = address(m, x->starts.place);
  int at = row_start(x, matrix, row) + (int)column;
  return as_float(load_one(p, x->starts.place.form & GPU_STORAGE_MASK, at));
}

INLINE void append(memory m, const gpu_append_args *a, const gpu_append_part *part, bool to_cache) {
  uint matrix = get_global_id(0) - part->first_item;
  if (matrix >= part->count) return;
  uint column = take_digit(&matrix, part->columns), row = take_digit(&matrix, part->rows);
  uint entry = quotient(matrix, a->reading.key_heads);
  float x = load_element(m, &part->from, matrix, row, column);
  if (column < 2 * part->pairs) {
    bool is_second = a->interleaved ? column % 2 : column >= part->pairs;
    uint apart = a->interleaved ? 1 : part->pairs, first = is_second ? column - apart : column;
    uint step = entry * part->steps + quotient(row, part->from.section);
    float2 turn =
        TABLE(float2, part->turns)[step * part->pairs + (a->interleaved ? first / 2 : first)];
    float other = load_element(m, &part->from, matrix, row, is_second ? first : first + apart);
    x = x * turn.x + (is_second ? other : -other) * turn.y;
  }
  if (to_cache) row += TABLE(gpu_entry, a->reading.entries)[entry].first_key;
  store_one(address(m, part->to.starts.place), part->to.starts.place.form & GPU_STORAGE_MASK,
            row_start(&part->to, matrix, row) + (int)column, as_int(x));
}

KERNEL(gpu_append_args a) {
  BEGIN();
  EACH (i, 3) append(m, &a, &a.parts[i], i > 0);
}
