/* Lines of a tensor, each shared by some of a work-group's items. Neighbouring items read
 * neighbouring elements, so they take different lines where quads lie across those. */

typedef struct line {
  quad quad; /* of lines, whose count is 1 unless it lies across them */
  int4 start;
  uint first, step; /* of the elements that this item takes */
  uint partner;     /* how far apart the items of one line are */
  bool exists;
} line;

INLINE line line_of(const gpu_lines *l, uint group) {
  uint splits = 1 << l->split_bits, lines = GROUP >> l->split_bits, item = get_local_id(0);
  uint split = l->across ? item / lines : item % splits, width = l->across ? 1 : 4;
  uint number = group * lines + (l->across ? item % lines : item / splits);
  line n = {quad_at(&l->quads, min(number, l->quads.count - 1))};
  n.start = positions(&l->starts.walk, n.quad.index, n.quad.count);
  n.first = split * width;
  n.step = splits * width;
  n.partner = l->across ? lines : 1;
  n.exists = number < l->quads.count;
  return n;
}

#define FOR_ELEMENTS(i, n, end) for (uint i = (n).first; i < (end); i += (n).step)

/* Which element of its line each lane holds. */
INLINE uint4 line_elements(const gpu_lines *l, uint i) {
  return i + as_uint4(l->across ? (int4)0 : LANES);
}

INLINE word4 line_load(memory m, const gpu_lines *l, const line *n, uint i) {
  int4 along = l->across ? position(&l->along, i) : positions(&l->along, i, min(l->length - i, 4U));
  return load(m, l->starts.place, n->start + along);
}

INLINE float4 line_reals(memory m, const gpu_lines *l, const line *n, uint i) {
  word4 x = line_load(m, l, n, i);
  return holds_floats(l->starts.place) ? real(x)
                                       : convert_float4(x - (word)l->zero_point) * l->scale;
}

/* Combines the lanes of `x` that lie within the line into `total`. */
INLINE word4 line_add(const gpu_lines *l, uint op, word4 total, word4 x, uint i) {
  return choose(convert_word4(line_elements(l, i) < l->length), combine(op, total, x), total);
}

/* The same for a sum of floats. */
INLINE void line_sum_add(const gpu_lines *l, long_sum *s, float4 x, uint i) {
  sum_add(s, line_elements(l, i) < l->length ? x : 0);
}

/* Combines the values of 1 << `split_bits` work-items that are `partner` apart, and gives each the
 * result. Only the lanes of `x` below `lanes` count. The whole group calls it. */
INLINE word4 combine_splits(uint op, word4 x, uint lanes, uint split, uint split_bits, uint partner,
                            local word4 *shared) {
#if defined(PTX) && !defined(WIDE) && GROUP >= 32
  if (partner == 1 && 1 << split_bits <= GPU_WARP) {
    for (uint distance = 1; distance < 1U << split_bits; distance *= 2) {
      int4 other = exchange(x.x, distance);
      if (lanes > 1)
        other.yzw =
            (int3)(exchange(x.y, distance), exchange(x.z, distance), exchange(x.w, distance));
      x = split & distance ? combine(op, other, x) : combine(op, x, other);
    }
    return x;
  }
#endif
  uint item = get_local_id(0);
  barrier(CLK_LOCAL_MEM_FENCE);
  shared[item] = x;
  barrier(CLK_LOCAL_MEM_FENCE);
  /* In two rounds of up to 16, since a barrier costs more than the loads. */
  uint ways = 1 << min(split_bits, 4U), left = 1 << split_bits >> min(split_bits, 4U);
  if (split < left) {
    for (uint i = 1; i < ways; i++) x = combine(op, x, shared[item + i * left * partner]);
    shared[item] = x;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  shared += item - split * partner;
  x = shared[0];
  for (uint i = 1; i < left; i++) x = combine(op, x, shared[i * partner]);
  return x;
}

/* Gives every item of a line the combination of all their totals. The whole group calls it. */
INLINE word4 line_total(const gpu_lines *l, const line *n, uint op, word4 x, local word4 *shared) {
  if (!l->across) x = combine(op, x, x.yxwz);
  if (!l->across) x = combine(op, x, x.zwxy);
  uint split = l->across ? n->first : n->first / 4;
  x = combine_splits(op, x, l->across ? 4 : 1, split, l->split_bits, n->partner, shared);
  return l->across ? x : x.xxxx;
}

/* The quad of the output, which has the input's shape, for element `i`. */
INLINE quad line_output(const gpu_lines *l, const line *n, uint i) {
  quad q = n->quad;
  q.index = (q.row * l->length + i) * l->quads.length + q.column;
  if (l->is_grouped) q.index = n->start.x + position(&l->along, i);
  if (!l->across) q.count = min(l->length - i, 4U);
  return q;
}
