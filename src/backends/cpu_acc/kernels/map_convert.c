/* Map kernels that change how elements are stored. */
#include "backends/cpu_acc/kernels/map_loop.h"
#include "backends/cpu_acc/simd/bounded_output.h"

#define HALF_VECTOR(type) type __attribute__((vector_size(VEC_BYTES / 2), aligned(1), may_alias))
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
MAP_KERNEL(narrow16, LANES, 2, {4}) { vi_store_s16(out, vi_load(in[0]), LANES); }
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

KERNEL_INLINE vf load_steps(const map_constants *k, bool divides, const char *in) {
  vf x = vf_zero_nan(vf_pin(vf_load(in)));
  return divides ? vf_divide_by(vf_limit(x, MOST_STEPS * k->step.size), k->step)
                 : vf_below(x, vf_splat(MOST_STEPS));
}

MAP_KERNEL(decode8, LANES, 4, {1}) { vf_store(out, vf_from_int(steps8(k, in[0])) * k->alpha); }
MAP_KERNEL(decode16, LANES, 4, {2}) { vf_store(out, vf_from_int(steps16(k, in[0])) * k->alpha); }
UNARY_KERNEL(decode32, vi, vf_from_int(x) * k->alpha)

#if defined(KERNEL_AVX512) || defined(KERNEL_AVX2) || defined(KERNEL_NEON)

/* How far, in whole units of 2^-16 steps, a product with the inverse scale can be from the quotient
 * where the output does not saturate. The roundings of the inverse, the product with its integer,
 * and the quotient come to at most 1 + 3/4 + 1/2. */
#define DOUBTFUL_UNITS 2

KERNEL_INLINE vi least_halves(vi a, vi b) {
#if defined(KERNEL_NEON)
  return (vi)vminq_u16((vus)a, (vus)b);
#else
  return (vi)X86(min_epu16)((x86_vector)a, (x86_vector)b);
#endif
}

/* Whether the low half of any lane is at most 2 * DOUBTFUL_UNITS. */
KERNEL_INLINE bool has_small_fraction(vi x) {
  vi clear = vi_splat(2 * DOUBTFUL_UNITS + 1);
#if defined(KERNEL_AVX512)
  return _mm512_cmplt_epu16_mask((__m512i)x, (__m512i)clear);
#else
  return vi_any((x & 0xffff) < clear);
#endif
}

KERNEL_INLINE vs pack_high_halves(vi a, vi b) {
#if defined(KERNEL_AVX512)
  const vs order = {1,  3,  5,  7,  33, 35, 37, 39, 9,  11, 13, 15, 41, 43, 45, 47,
                    17, 19, 21, 23, 49, 51, 53, 55, 25, 27, 29, 31, 57, 59, 61, 63};
  return (vs)_mm512_permutex2var_epi16((__m512i)a, (__m512i)order, (__m512i)b);
#elif defined(KERNEL_NEON)
  return vuzp2q_s16((vs)a, (vs)b);
#else
  return vs_pack(a >> 16, b >> 16);
#endif
}

KERNEL_INLINE vb vb_pack_signed(vs a, vs b) {
#if defined(KERNEL_NEON)
  return (vb)vqmovn_high_s16(vqmovn_s16(a), b);
#else
  return (vb)X86(packs_epi16)((x86_vector)a, (x86_vector)b);
#endif
}

/* Quantises `count` vectors of bytes over their whole range, in fixed point, `beta` whole steps
 * above the zero point. False if a lane is near a tie, and may be wrong. x86 rounds NaN, and
 * whatever an int32 cannot hold, to INT32_MIN, which counts as one. Neon rounds NaN to 0, which
 * does too, and saturates the rest. */
KERNEL_INLINE bool store_clear_steps8(const map_constants *k, size_t count, char *out,
                                      const char *in) {
  bool is_signed = k->output.flip;
  float offset =
      ((float)(k->output.zero_point - (is_signed ? 128 : 0)) + k->beta + 0.5F) * 0x1p16F +
      DOUBTFUL_UNITS;
  vi x[MOST_GROUP_VECTORS] = {{0}};
  UNROLLED for (size_t i = 0; i < 4 * count; i++) x[i] = vi_round(
      vf_fma(vf_load(in + i * VEC_BYTES), vf_splat(k->step.inverse * 0x1p16F), vf_splat(offset)));
  vi least = x[0];
  UNROLLED for (size_t i = 1; i < 4 * count; i++) least = least_halves(least, x[i]);
  UNROLLED for (size_t i = 0; i < 4 * count; i += 4) {
    vs a = pack_high_halves(x[i], x[i + 1]), b = pack_high_halves(x[i + 2], x[i + 3]);
    vb_store(out + i * LANES, vb_unshuffle(is_signed ? vb_pack_signed(a, b) : vb_pack(a, b)));
  }
  return __builtin_expect(!has_small_fraction(least), 1);
}

#else

KERNEL_INLINE bool store_clear_steps8(const map_constants *k, size_t count, char *out,
                                      const char *in) {
  (void)k, (void)count, (void)out, (void)in;
  return false;
}

#endif

KERNEL_INLINE void store_rounded8(const map_constants *k, char *out, const vf steps[4]) {
  bounded_output output = bounded_output_of(&k->output);
  vb_store(out, vb_unshuffle(vb_round_bounded(&output, steps)));
}

KERNEL_INLINE void store_steps8(const map_constants *k, bool divides, char *out, const char *in) {
  vf steps[4];
  UNROLLED for (size_t i = 0; i < 4; i++) steps[i] = load_steps(k, divides, in + i * VEC_BYTES);
  store_rounded8(k, out, steps);
}

MAP_KERNEL(quantize8_lanes, VEC_BYTES, 1, {4, 4, 4}) {
  if (k->step.inverse > 0 && store_clear_steps8(k, 1, out, in[0])) return;
  vf steps[4];
  UNROLLED for (size_t i = 0, at = 0; i < 4; i++, at += VEC_BYTES) {
    vf x = vf_round(vf_load(in[0] + at) / vf_load(in[1] + at)) + vf_load(in[2] + at);
    steps[i] = vf_below(vf_zero_nan(x), vf_splat(MOST_STEPS));
  }
  store_rounded8(k, out, steps);
}

/* Where a row has one scale and one zero point in the output's range, it needs no division. */
static void quantize8(const map_instruction *instruction, const map_place *places, size_t rows,
                      size_t columns) {
  map_instruction own = *instruction;
  const map_place *scale = &places[own.in[1]], *zero = &places[own.in[2]];
  if (scale->single && zero->single && rows == 1 && is_whole_byte(&own.constants.output)) {
    map_constants *k = &own.constants;
    k->beta = ((vf)vb_repeat(zero->data, sizeof(float)))[0];
    float level = k->beta + (float)k->output.zero_point;
    if (level >= 0 && level <= UINT8_MAX && k->beta == (float)(int)k->beta)
      k->step = step_of(((vf)vb_repeat(scale->data, sizeof(float)))[0]);
  }
  quantize8_lanes(&own, places, rows, columns);
}

KERNEL_INLINE void store_steps16(const map_constants *k, bool divides, char *out, const char *in) {
  const byte_output *o = &k->output;
  vf steps = vf_clamp(load_steps(k, divides, in), vf_splat((float)(o->min - o->zero_point)),
                      vf_splat((float)(o->max - o->zero_point)));
  vi_store_s16(out, vi_round(steps) + o->zero_point, LANES);
}

MAP_KERNEL(round8, VEC_BYTES, 1, {4}) { store_steps8(k, false, out, in[0]); }
MAP_KERNEL(round16, LANES, 2, {4}) { store_steps16(k, false, out, in[0]); }
MAP_KERNEL(encode8, VEC_BYTES, 1, {4}) { store_steps8(k, true, out, in[0]); }
MAP_KERNEL(encode8_whole, 2 * VEC_BYTES, 1, {4}) {
  if (store_clear_steps8(k, 2, out, in[0])) return;
  for (size_t at = 0; at < 2 * VEC_BYTES; at += VEC_BYTES)
    store_steps8(k, true, out + at, in[0] + 4 * at);
}
MAP_KERNEL(encode16, LANES, 2, {4}) { store_steps16(k, true, out, in[0]); }

/* ---- Floats ---- */

MAP_KERNEL(from_float16, 2 * LANES, 4, {2}) {
  vf low = vf_load_f16(in[0]), high = vf_load_f16(in[0] + VEC_BYTES / 2);
  vf_store(out, low);
  vf_store(out + VEC_BYTES, high);
}
MAP_KERNEL(to_float16, 2 * LANES, 2, {4}) {
  vf low = vf_load(in[0]), high = vf_load(in[0] + VEC_BYTES);
  vf_store_f16(out, low);
  vf_store_f16(out + VEC_BYTES / 2, high);
}

MAP_KERNEL(from_bfloat16, LANES, 4, {2}) { vf_store(out, vf_load_bfloat16(in[0])); }
MAP_KERNEL(to_bfloat16, LANES, 2, {4}) { vi_store_s16(out, vf_to_bfloat16(vf_load(in[0])), LANES); }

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
    .encode8_whole = encode8_whole,
    .encode16 = encode16,
    .quantize8 = quantize8,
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
