/* Map kernels that change how elements are stored. */
#include "backends/cpu_acc/kernels/bounded_output.h"
#include "backends/cpu_acc/kernels/map_loop.h"

#define HALF_VECTOR(type) type __attribute__((vector_size(VEC_BYTES / 2), aligned(1), may_alias))
typedef HALF_VECTOR(uint16_t) half_u16;
typedef HALF_VECTOR(int32_t) half_i32;
typedef HALF_VECTOR(float) half_f32;

UNARY_KERNEL(copy8, vb, x)
UNARY_KERNEL(copy16, vs, x)
UNARY_KERNEL(copy32, vi, x)
UNARY_KERNEL(copy64, vl, x)

/* ---- Integers ---- */

KERNEL_INLINE vi steps8(const map_constants *k, const char *in) {
  return (vi_load_u8(in) ^ k->flips[0]) - k->zero_points[0];
}
KERNEL_INLINE vi steps16(const map_constants *k, const char *in) {
  return ((vi_load_s16(in) & 0xffff) ^ k->flips[0]) - k->zero_points[0];
}
KERNEL_INLINE void store16(char *out, vi x) {
  *(half_u16 *)out = __builtin_convertvector(x, half_u16);
}

MAP_KERNEL(widen8, LANES, 4, {1}) { vi_store(out, steps8(k, in[0])); }
MAP_KERNEL(widen16, LANES, 4, {2}) { vi_store(out, steps16(k, in[0])); }
MAP_KERNEL(widen32, LANES / 2, 8, {4}) {
  vb_store(out, (vb) __builtin_convertvector(*(const half_i32 *)in[0], vl));
}

MAP_KERNEL(narrow8, VEC_BYTES, 1, {4}) {
  vi x[4];
  UNROLLED for (size_t i = 0; i < 4; i++) x[i] = vi_load(in[0] + i * VEC_BYTES) & 0xff;
  vb_store(out, vb_unshuffle(vb_pack(vs_pack(x[0], x[1]), vs_pack(x[2], x[3]))));
}
MAP_KERNEL(narrow16, LANES, 2, {4}) { store16(out, vi_load(in[0])); }
/* Keeps the 32 bits from bit `op` on. */
MAP_KERNEL(narrow32, LANES / 2, 4, {8}) {
  *(half_i32 *)out = __builtin_convertvector((vul)vb_load(in[0]) >> k->op, half_i32);
}

MAP_KERNEL(look_up16, 8, 2, {2}) {
  typedef uint16_t entry __attribute__((aligned(1), may_alias));
  UNROLLED for (size_t i = 0; i < 8; i++) {
    ((entry *)out)[i] = k->wide_table[((const entry *)in[0])[i]];
  }
}

/* ---- Quantising ---- */

KERNEL_INLINE vf zero_for_nan(vf x) {
  return (vf)((vi)x & (x == x)); /* NOLINT(misc-redundant-expression) */
}

/* Every output saturates within this many steps. */
#define MOST_STEPS 0x1p17F

KERNEL_INLINE vf load_steps(const map_constants *k, bool divides, const char *in) {
  vf x = zero_for_nan(vf_pin(vf_load(in)));
  return divides ? vf_divide_by(vf_limit(x, MOST_STEPS * k->step.size), k->step)
                 : vf_below(x, vf_splat(MOST_STEPS));
}

MAP_KERNEL(decode8, LANES, 4, {1}) { vf_store(out, vf_from_int(steps8(k, in[0])) * k->alpha); }
MAP_KERNEL(decode16, LANES, 4, {2}) { vf_store(out, vf_from_int(steps16(k, in[0])) * k->alpha); }
UNARY_KERNEL(decode32, vi, vf_from_int(x) * k->alpha)

/* x86 rounds NaN, and whatever an int32 cannot hold, to INT32_MIN. One test of the results then
 * stands for the guards in load_steps. */
KERNEL_INLINE bool load_ordinary_steps(const map_constants *k, const char *in, vf steps[4]) {
#if defined(KERNEL_AVX512) || defined(KERNEL_AVX2)
  vi least = vi_splat(INT32_MAX);
  UNROLLED for (size_t i = 0; i < 4; i++) {
    steps[i] = vf_divide_by(vf_pin(vf_load(in + i * VEC_BYTES)), k->step);
    least = i ? vi_min(least, vi_round(steps[i])) : vi_round(steps[i]);
  }
  return __builtin_expect(!vi_any(least == INT32_MIN), 1);
#else
  (void)k, (void)in, (void)steps;
  return false;
#endif
}

KERNEL_INLINE void store_steps8(const map_constants *k, bool divides, char *out, const char *in) {
  bounded_output output = bounded_output_of(&k->output);
  vf steps[4];
  if (divides && load_ordinary_steps(k, in, steps)) {
    vb_store(out, vb_unshuffle(vb_round_bounded(&output, steps)));
    return;
  }
  UNROLLED for (size_t i = 0; i < 4; i++) steps[i] = load_steps(k, divides, in + i * VEC_BYTES);
  vb_store(out, vb_unshuffle(vb_round_bounded(&output, steps)));
}

KERNEL_INLINE void store_steps16(const map_constants *k, bool divides, char *out, const char *in) {
  const byte_output *o = &k->output;
  vf steps = vf_clamp(load_steps(k, divides, in), vf_splat((float)(o->min - o->zero_point)),
                      vf_splat((float)(o->max - o->zero_point)));
  store16(out, vi_round(steps) + o->zero_point);
}

MAP_KERNEL(round8, VEC_BYTES, 1, {4}) { store_steps8(k, false, out, in[0]); }
MAP_KERNEL(round16, LANES, 2, {4}) { store_steps16(k, false, out, in[0]); }
MAP_KERNEL(encode8, VEC_BYTES, 1, {4}) { store_steps8(k, true, out, in[0]); }
MAP_KERNEL(encode16, LANES, 2, {4}) { store_steps16(k, true, out, in[0]); }

/* ---- Floats ---- */

MAP_KERNEL(from_float16, LANES, 4, {2}) { vf_store(out, vf_load_f16(in[0])); }
MAP_KERNEL(to_float16, LANES, 2, {4}) { vf_store_f16(out, vf_load(in[0])); }

MAP_KERNEL(from_bfloat16, LANES, 4, {2}) { vb_store(out, (vb)((vu)vi_load_s16(in[0]) << 16)); }
MAP_KERNEL(to_bfloat16, LANES, 2, {4}) {
  vu bits = (vu)vi_load(in[0]), rounded = bits + 0x7fff + (bits >> 16 & 1);
  store16(out, vi_select(vf_abs((vf)bits) >= 0, (vi)rounded, (vi)bits | 0x400000) >> 16);
}

MAP_KERNEL(from_float64, LANES / 2, 4, {8}) {
  *(half_f32 *)out = __builtin_convertvector((vd)vb_load(in[0]), half_f32);
}
MAP_KERNEL(to_float64, LANES / 2, 8, {4}) {
  vb_store(out, (vb) __builtin_convertvector(*(const half_f32 *)in[0], vd));
}

/* Only lanes within the integers' range are converted. NaN fails every test, and gives 0. */
#define TRUNCATED(integers, limit, min, max)                                                       \
  (__builtin_convertvector((__typeof__(x))((integers)x & (x > -(limit)) & (x < (limit))),          \
                           integers) |                                                             \
   ((x <= -(limit)) & (min)) | ((x >= (limit)) & (max)))

UNARY_KERNEL(truncate32, vf, TRUNCATED(vi, 0x1p31F, INT32_MIN, INT32_MAX))
UNARY_KERNEL(truncate64, vd, TRUNCATED(vl, 0x1p63, INT64_MIN, INT64_MAX))
UNARY_KERNEL(int64_to_float64, vl, __builtin_convertvector(x, vd))

/* ---- Spreading ---- */

KERNEL_INLINE void spread_singles(char *to, map_place from, size_t size, size_t rows,
                                  size_t width) {
  for (size_t row = 0; row < rows; row++, to += width) {
    vb value = vb_repeat(from.data + row * from.stride, size);
    for (size_t done = 0; done < width; done += VEC_BYTES) vb_store(to + done, value);
  }
}

static void spread(char *to, const map_place *from, size_t size, size_t rows, size_t columns) {
  size_t width = columns * size;
  if (from->single) {
    UNROLLED for (size_t known = 1; known <= 8; known *= 2) {
      if (size == known) spread_singles(to, *from, known, rows, width);
    }
  } else if (from->stride) {
    for (size_t row = 0; row < rows; row++)
      memcpy(to + row * width, from->data + row * from->stride, width);
  } else {
    memcpy(to, from->data, width);
    for (size_t done = 1; done < rows; done *= 2)
      memcpy(to + done * width, to, MIN(done, rows - done) * width);
  }
}

const map_convert_kernels PER_ISA(map_convert_kernels) = {
    .copy8 = copy8,
    .copy16 = copy16,
    .copy32 = copy32,
    .copy64 = copy64,
    .decode8 = decode8,
    .decode16 = decode16,
    .decode32 = decode32,
    .round8 = round8,
    .round16 = round16,
    .encode8 = encode8,
    .encode16 = encode16,
    .widen8 = widen8,
    .widen16 = widen16,
    .widen32 = widen32,
    .narrow8 = narrow8,
    .narrow16 = narrow16,
    .narrow32 = narrow32,
    .to_float32 = {[ULNA_FLOAT16] = from_float16,
                   [ULNA_BFLOAT16] = from_bfloat16,
                   [ULNA_FLOAT64] = from_float64},
    .from_float32 =
        {[ULNA_FLOAT16] = to_float16, [ULNA_BFLOAT16] = to_bfloat16, [ULNA_FLOAT64] = to_float64},
    .truncate32 = truncate32,
    .truncate64 = truncate64,
    .int64_to_float64 = int64_to_float64,
    .look_up16 = look_up16,
    .spread = spread};
