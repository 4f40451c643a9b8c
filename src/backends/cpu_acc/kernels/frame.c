/* Camera frames: picking and converting the pixels that are needed, and blending them. */
#include "backends/cpu_acc/kernels/frame.h"

#include "backends/cpu_acc/simd/vec_shuffle.h"

/* ---- Sampling ---- */

KERNEL_INLINE vb pick_window(vb words, const uint8_t *row, const uint32_t *starts, vb picks) {
#if defined(KERNEL_AVX512) || defined(KERNEL_AVX2)
  const char *quads[QUADS];
  UNROLLED for (size_t i = 0; i < QUADS; i++) quads[i] = (const char *)row + starts[i];
  return words | (vb)X86(shuffle_epi8)((x86_vector)vb_load_each(quads), (x86_vector)picks);
#elif defined(CAN_PICK_BYTES)
  return quad_pick(words, quad_load(row + starts[0]), picks);
#else
  for (size_t i = 0; i < VEC_BYTES; i++)
    if (picks[i] < WINDOW_BYTES) words[i] = row[starts[0] + picks[i]];
  return words;
#endif
}

KERNEL_INLINE void to_rgb(const frame_sampler *s, vf c[3]) {
  vf y = c[0], u = c[1], v = c[2], luma = vf_splat(s->luma);
  c[0] = vf_fma(v, vf_splat(s->red_v), vf_fma(y, luma, vf_splat(s->offsets[0])));
  c[1] = vf_fma(v, vf_splat(s->green_v),
                vf_fma(u, vf_splat(s->green_u), vf_fma(y, luma, vf_splat(s->offsets[1]))));
  c[2] = vf_fma(u, vf_splat(s->blue_u), vf_fma(y, luma, vf_splat(s->offsets[2])));
  UNROLLED for (size_t i = 0; i < 3; i++) c[i] = vf_clamp(c[i], vf_splat(0), vf_splat(255));
}

KERNEL_INLINE void sample_as(frame_sampler s, const uint8_t *const rows[3], float *line, int source,
                             size_t windows) {
  const size_t channels = source == AS_GREY ? 1 : 3;
  const uint8_t *window_rows[MOST_WINDOWS];
  for (size_t w = 0; w < windows; w++) window_rows[w] = rows[s.planes[w]];
  for (size_t at = 0; at < s.cells; at += LANES) {
    vf sums[3] = {0};
    for (size_t tap = 0; tap < s.taps; tap++, s.weights += LANES) {
      vb words = {0};
      for (size_t w = 0; w < windows; w++, s.starts += QUADS, s.picks += VEC_BYTES)
        words = pick_window(words, window_rows[w], s.starts, vb_load(s.picks));
      vf c[3] = {vf_from_int((vi)words & 255), vf_from_int((vi)words >> 8 & 255),
                 vf_from_int((vi)words >> 16)};
      if (source == AS_YUV) to_rgb(&s, c);
      UNROLLED for (size_t i = 0; i < channels; i++) sums[i] =
          vf_fma(c[i], vf_load(s.weights), sums[i]);
    }
    if (channels == 3 && s.gives_grey) { /* with BT.601's weights, as JPEG has them */
      vf_store(line + at, (sums[0] * 19595 + sums[1] * 38470 + sums[2] * 7471) * 0x1p-16F);
      continue;
    }
    UNROLLED for (size_t i = 0; i < channels; i++) vf_store(line + i * s.cells + at, sums[i]);
  }
}

static void sample(const frame_sampler *s, const uint8_t *const rows[3], float *line) {
  if (s->source == AS_GREY) sample_as(*s, rows, line, AS_GREY, s->windows);
  else if (s->source == AS_RGB) sample_as(*s, rows, line, AS_RGB, s->windows);
  else if (s->windows == 2) sample_as(*s, rows, line, AS_YUV, 2);
  else sample_as(*s, rows, line, AS_YUV, s->windows);
}

/* ---- Blending rows ---- */

KERNEL_INLINE vf blended(const float *line, float weight, const float *sums, size_t at) {
  return vf_fma(vf_load(line + at), vf_splat(weight), sums ? vf_load(sums + at) : vf_splat(0));
}

static void add(const float *line, float weight, const float *sums, size_t count, float *out) {
  for (size_t at = 0; at < count; at += LANES) vf_store(out + at, blended(line, weight, sums, at));
}

static void finish(const float *line, float weight, const float *sums, size_t count, uint8_t *out) {
  for (size_t at = 0; at < count; at += VEC_BYTES) {
    vi v[4];
    UNROLLED for (size_t i = 0; i < 4; i++) v[i] =
        vi_round(blended(line, weight, sums, at + i * LANES));
    vb_store(out + at, vb_unshuffle(vb_pack(vs_pack(v[0], v[1]), vs_pack(v[2], v[3]))));
  }
}

/* ---- Storing ---- */

static void interleave(uint8_t *const channels[3], size_t count, uint8_t *out) {
  size_t at = 0;
#if defined(CAN_PICK_BYTES)
  quad picks[3][3]; /* for each quad of the output, and each channel */
  UNROLLED for (size_t i = 0; i < 3 * (size_t)QUAD_BYTES; i++) {
    UNROLLED for (size_t c = 0; c < 3; c++) picks[i / QUAD_BYTES][c][i % QUAD_BYTES] =
        i % 3 == c ? (uint8_t)(i / 3) : UINT8_MAX;
  }
  for (; at + QUAD_BYTES <= count; at += QUAD_BYTES) {
    quad x[3] = {quad_load(channels[0] + at), quad_load(channels[1] + at),
                 quad_load(channels[2] + at)};
    UNROLLED for (size_t i = 0; i < 3; i++) {
      quad mixed = {0};
      UNROLLED for (size_t c = 0; c < 3; c++) mixed = quad_pick(mixed, x[c], picks[i][c]);
      memcpy(out + 3 * at + i * QUAD_BYTES, &mixed, sizeof mixed);
    }
  }
#endif
  for (; at < count; at++)
    for (size_t c = 0; c < 3; c++) out[3 * at + c] = channels[c][at];
}

static void scale(const level_scaling *s, const uint8_t *levels, size_t count, void *out) {
  for (size_t at = 0, phase = 0; at < count;
       at += LANES, phase = phase == 2 * LANES ? 0 : phase + LANES) {
    vf x = (vf_from_int(vi_load_u8(levels + at)) - vf_load(s->means + phase)) *
           vf_load(s->factors + phase);
    if (at + LANES <= count) vf_store((float *)out + at, x);
    else vf_store_n((float *)out + at, x, count - at);
  }
}

const frame_kernels PER_ISA(frame_kernels) = {LANES, sample, add, finish, interleave, scale};
