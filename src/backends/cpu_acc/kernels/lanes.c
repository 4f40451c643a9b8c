/* Widening and narrowing for the reducing layers. */
#include "backends/cpu_acc/kernels/lanes.h"

#include "backends/cpu_acc/simd/bounded_output.h"
#include "backends/cpu_acc/simd/vec_lines.h"

/* ---- Widening ---- */

KERNEL_INLINE vf load_wide(const element_source *s, ulna_type type, const char *x, size_t n,
                           bool as_integers) {
  vb spare;
  vi steps;
  switch (type) {
  case ULNA_UINT8: steps = vi_load_bytes(x, n, s->end, s->flip) - s->zero_point; break;
  case ULNA_INT16: steps = vi_load_s16(readable(x, n, 2, s->end, &spare)) - s->zero_point; break;
  case ULNA_FLOAT16: return vf_load_f16(readable(x, n, 2, s->end, &spare));
  case ULNA_BFLOAT16: return vf_load_bfloat16(readable(x, n, 2, s->end, &spare));
  default: return vf_load_part(x, n, s->end);
  }
  return as_integers ? (vf)steps : vf_from_int(steps);
}

KERNEL_INLINE void widen_as(element_source s, ulna_type type, const char *x, size_t count,
                            bool as_integers, float *lanes) {
  for (; count >= LANES; count -= LANES, x += LANES * s.size, lanes += LANES)
    vf_store(lanes, load_wide(&s, type, x, LANES, as_integers));
  if (count) vf_store_part(lanes, load_wide(&s, type, x, count, as_integers), count);
}

static void widen(const element_source *source, size_t first, size_t count, void *lanes) {
  const char *x = source->data + first * source->size;
  if (source->type == ULNA_FLOAT16) widen_as(*source, ULNA_FLOAT16, x, count, false, lanes);
  else if (source->size > 1) widen_as(*source, source->type, x, count, source->as_integers, lanes);
  else if (source->as_integers) widen_as(*source, ULNA_UINT8, x, count, true, lanes);
  else widen_as(*source, ULNA_UINT8, x, count, false, lanes);
}

/* ---- Narrowing ---- */

KERNEL_INLINE vf finished(const lane_finish *f, bool from_integers, const float *lanes) {
  vf x = (from_integers ? vf_from_int((vi)((vu)vi_load(lanes) - (uint32_t)f->offset))
                        : vf_load(lanes)) *
         f->factor;
  return f->root && !from_integers ? vf_sqrt(x) : x;
}

KERNEL_INLINE void store_narrow(const element_sink *s, ulna_type type, char *out, vf x, size_t n) {
  if (!type_is_float(type)) x = vf_zero_nan(x);
  x = vf_clamp(x, vf_splat(s->min), vf_splat(s->max));
  vb spare = {0};
  switch (type) {
  case ULNA_FLOAT32: vf_store_part(out, x, n); break;
  case ULNA_FLOAT16:
    vf_store_f16(n == LANES ? out : (char *)&spare, x);
    if (n < LANES) vb_store_n(out, spare, 2 * n);
    break;
  case ULNA_BFLOAT16: vi_store_s16(out, vf_to_bfloat16(x), n); break;
  case ULNA_INT16: vi_store_s16(out, vi_round(x) + s->zero_point, n); break;
  default: vb_store_n(out, vi_narrow(vi_round(x) + s->bytes.zero_point) ^ s->bytes.flip, n);
  }
}

KERNEL_INLINE void narrow_as(element_sink s, ulna_type type, lane_finish f, bool from_integers,
                             const float *lanes, char *out, size_t count) {
  if (type == ULNA_UINT8) {
    bounded_output o = bounded_output_of(&s.bytes);
    for (; count >= VEC_BYTES; count -= VEC_BYTES, lanes += VEC_BYTES, out += VEC_BYTES) {
      vf x[4];
      UNROLLED for (size_t i = 0; i < 4; i++) {
        x[i] = finished(&f, from_integers, lanes + i * LANES);
        if (!from_integers) x[i] = vf_zero_nan(x[i]);
      }
      vb_store(out, vb_round(&o, x));
    }
  }
  for (; count >= LANES; count -= LANES, lanes += LANES, out += LANES * s.size)
    store_narrow(&s, type, out, finished(&f, from_integers, lanes), LANES);
  if (count) store_narrow(&s, type, out, finished(&f, from_integers, lanes), count);
}

/* Indices, as 64-bit integers. */
static void extend(const int32_t *lanes, char *out, size_t count) {
  typedef int64_t longs __attribute__((vector_size(2 * VEC_BYTES)));
  for (; count; lanes += LANES, out += sizeof(longs)) {
    longs wide = __builtin_convertvector(vi_load(lanes), longs);
    if (count < LANES) {
      memcpy(out, &wide, count * sizeof(int64_t));
      return;
    }
    memcpy(out, &wide, sizeof wide);
    count -= LANES;
  }
}

static void narrow(const element_sink *sink, const lane_finish *f, const void *lanes, size_t first,
                   size_t count) {
  char *out = sink->data + first * sink->size;
  if (sink->size == 8) extend(lanes, out, count);
  else if (sink->size == 4 && sink->type != ULNA_FLOAT32) memcpy(out, lanes, count * sink->size);
  else if (sink->type == ULNA_FLOAT32 && !f->from_integers)
    narrow_as(*sink, ULNA_FLOAT32, *f, false, lanes, out, count);
  else if (sink->type == ULNA_FLOAT16 && !f->from_integers && !f->root)
    narrow_as(*sink, ULNA_FLOAT16, (lane_finish){f->factor}, false, lanes, out, count);
  else if (sink->size > 1) narrow_as(*sink, sink->type, *f, f->from_integers, lanes, out, count);
  else if (f->from_integers) narrow_as(*sink, ULNA_UINT8, *f, true, lanes, out, count);
  else narrow_as(*sink, ULNA_UINT8, *f, false, lanes, out, count);
}

const lane_kernels PER_ISA(lane_kernels) = {LANES, widen, narrow};
