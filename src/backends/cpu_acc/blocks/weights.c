/* Packing weights in blocks, and reading them back. kernels/blocks.h describes the panels. */
#include "backends/cpu_acc/blocks/weights.h"

#include "backends/cpu_acc/indexing/rows.h"
#include "base/checksum.h"
#include "base/half.h"
#include "layers/reals.h"

/* The pages of the source are released after packing each so many bytes, so that the source and the
 * panels are never both wholly in memory. */
#define PACKED_AT_ONCE ((size_t)4 << 20)

const char *blocks_decline(const layer_call *call) {
  for (int i = BLOCKS_CODES; i <= BLOCKS_BIAS; i++)
    if (input_of(call, i) && !input_of(call, i)->data) return "its weights are not constant";
  if (input_of(call, BLOCKS_SCALES)->type == ULNA_FLOAT64) return "its scales are float64";
  const tensor *indices =
      input_of(call, call->layer->kind == LAYER_BLOCK_GATHER ? BLOCKS_INPUT : BLOCKS_PICKS);
  if (indices && !has_common_indices(indices)) return "its indices are not int32 or int64";
  /* The weights' shapes are checked only once the rank of the input is known. */
  return output_of(call, 0)->shape.rank == ULNA_OPEN ? "the rank of its input is open" : NULL;
}

/* ---- The format ---- */

/* The narrowest type that holds every scale exactly. Scales that came from 16-bit weights fit 16
 * bits, and 4-bit panels are then a tenth smaller. */
static ulna_type narrowest_type(const tensor *scales) {
  if (scales->type != ULNA_FLOAT32) return scales->type;
  size_t count = ulna_tensor_count(scales), i = 0;
  while (i < count && !(float_bits(load_float(scales, i)) & 0xffff)) i++;
  if (i == count) return ULNA_BFLOAT16;
  for (i = 0; i < count; i++)
    if (float16_to_float(float16_from_float(load_float(scales, i))) != load_float(scales, i))
      return ULNA_FLOAT32;
  return ULNA_FLOAT16;
}

static block_format choose_format(const layer_call *call, const block_geometry *g) {
  const tensor *zeros = input_of(call, BLOCKS_ZERO_POINTS);
  ulna_type type = input_of(call, BLOCKS_CODES)->type;
  block_format f = {.k = g->k,
                    .block = g->block,
                    .is_narrow = !type_size(type),
                    .has_nibbles = !type_size(type),
                    .scale_type = narrowest_type(input_of(call, BLOCKS_SCALES))};
  size_t count = zeros ? ulna_tensor_count(zeros) : 1;
  for (size_t i = 0; i < count && !f.has_zeros; i++)
    f.has_zeros = block_zero_point(call, i) != middle_code(type);
  return f;
}

static int32_t stored_zero(const block_weights *w) {
  return w->format.is_narrow ? NARROW_ZERO : w->kernels->wide_zero;
}

/* ---- Packing ---- */

/* Puts four nibbles in the low halves of four bytes. */
static uint32_t spread_nibbles(const uint8_t *pairs) {
  uint32_t x = pairs[0] | (uint32_t)pairs[1] << 16;
  return (x | x << 4) & 0x0f0f0f0f;
}

static inline void scatter_pieces(const void *group, size_t size, size_t piece, size_t stride,
                                  char *to) {
  for (size_t at = 0; at < size; at += piece, to += stride)
    memcpy(to, (const char *)group + at, piece);
}

static void pack_group(const block_weights *w, const uint8_t *from, uint32_t flip, char *to) {
  uint32_t words[GROUP_SIZE / 4];
  size_t size = block_group_size(&w->format), piece = w->kernels->piece_size;
  if (w->format.has_nibbles) {
    for (size_t i = 0; i < GROUP_SIZE / 8; i++)
      words[i] = (spread_nibbles(from + 2 * i) | spread_nibbles(from + 8 + 2 * i) << 4) ^ flip;
  } else {
    memcpy(words, from, sizeof words);
    for (size_t i = 0; i < COUNT_OF(words); i++) words[i] ^= flip;
  }
  size_t stride = piece * w->kernels->panel_n;
  if (piece == 2) scatter_pieces(words, size, 2, stride, to);
  else if (piece == 4) scatter_pieces(words, size, 4, stride, to);
  else scatter_pieces(words, size, 8, stride, to);
}

static void pack_scale(ulna_type type, float scale, char *scales, size_t lane) {
  uint16_t half =
      type == ULNA_FLOAT16 ? float16_from_float(scale) : (uint16_t)(float_bits(scale) >> 16);
  if (type == ULNA_FLOAT32) memcpy(scales + lane * sizeof scale, &scale, sizeof scale);
  else memcpy(scales + lane * sizeof half, &half, sizeof half);
}

typedef struct packing {
  const block_weights *weights;
  const layer_call *call;
  char *panels;
  size_t first; /* the panel of task 0 */
} packing;

/* The row of the layer's weights that a panel starts with. */
static size_t first_column(const block_weights *w, size_t panel) {
  return panel / w->matrix_panels * w->n + panel % w->matrix_panels * w->kernels->panel_n;
}

static void pack_panel(void *user, size_t task, int thread) {
  (void)thread;
  const packing *job = user;
  const block_weights *w = job->weights;
  const block_format *f = &w->format;
  const tensor *codes = input_of(job->call, BLOCKS_CODES);
  const tensor *scales = input_of(job->call, BLOCKS_SCALES);
  size_t panel = job->first + task, width = w->kernels->panel_n, size = block_group_size(f);
  size_t count = MIN(width, w->n - panel % w->matrix_panels * width);
  size_t blocks = f->k / f->block, groups = f->block / GROUP_SIZE, header = block_header_size(f);
  int32_t middle = middle_code(codes->type);
  uint32_t flip = middle == stored_zero(w) ? 0 : f->is_narrow ? 0x88888888 : 0x80808080;
  char *start = job->panels + panel * w->panel_size;
  if (count < width) memset(start, 0, w->panel_size);
  for (size_t lane = 0; lane < count; lane++) {
    size_t block = (first_column(w, panel) + lane) * blocks;
    const uint8_t *from = (const uint8_t *)codes->data + block * groups * size;
    char *to = start;
    for (size_t end = block + blocks; block < end; block++) {
      pack_scale(f->scale_type, load_float(scales, block), to, lane);
      to += width * header;
      if (f->has_zeros) (to - width)[lane] = (char)(block_zero_point(job->call, block) - middle);
      for (size_t i = 0; i < groups; i++, from += size, to += width * size)
        pack_group(w, from, flip, to + lane * w->kernels->piece_size);
    }
  }
}

static ulna_status pack_panels(const compile_request *request, const layer_call *call,
                               block_weights *w) {
  const block_format *f = &w->format;
  size_t count = w->matrices * w->matrix_panels, some = divide_up(PACKED_AT_ONCE, w->panel_size);
  uint64_t layout[] = {f->k, f->block, f->is_narrow, f->has_zeros, f->scale_type, w->n};
  packed_buffer panels;
  TRY(request->buffer(request->user, count * w->panel_size, checksum(layout, sizeof layout, 0),
                      &panels));
  w->panels = panels.bytes;
  packing job = {.weights = w, .call = call, .panels = panels.bytes};
  for (; !panels.filled && job.first < count; job.first += some) {
    size_t end = MIN(job.first + some, count);
    pool_for(request->pool, pack_panel, &job, end - job.first);
    size_t done = first_column(w, end) * (f->k / GROUP_SIZE) * block_group_size(f);
    request->passed(request->user, call->layer->inputs[BLOCKS_CODES], done);
  }
  return NULL;
}

static ulna_status pack_bias(region *r, const tensor *bias, block_weights *w) {
  size_t padded = w->matrix_panels * w->kernels->panel_n;
  float *values = REGION_NEW(r, float, w->matrices *padded);
  if (!(w->bias = values)) return out_of_memory();
  for (size_t i = 0; i < w->matrices * w->n; i++)
    values[i / w->n * padded + i % w->n] = load_float(bias, i);
  return NULL;
}

/* What was packed from some codes. */
typedef struct packed_codes {
  uint64_t digest; /* of all else that went into it */
  block_weights weights;
} packed_codes;

static uint64_t digest_of(const layer_call *call, const block_geometry *g) {
  uint64_t digest = checksum(g, sizeof *g, input_of(call, BLOCKS_CODES)->type);
  for (int i = BLOCKS_SCALES; i <= BLOCKS_ZERO_POINTS && input_of(call, i); i++) {
    const tensor *t = input_of(call, i);
    digest = checksum(t->data, ulna_tensor_size(t), digest + t->type);
  }
  return digest;
}

ulna_status blocks_pack(const compile_request *request, const layer_call *call, void **packed) {
  block_geometry g = block_geometry_of(call);
  const void **memo =
      &request->memo(request->user, call->layer->inputs[BLOCKS_CODES])[MEMO_OF_BLOCKS];
  const packed_codes *earlier = *memo;
  packed_codes *own = REGION_NEW(request->region, packed_codes, 1);
  if (!own) return out_of_memory();
  own->digest = digest_of(call, &g);
  block_weights *w = *packed = &own->weights;
  if (earlier && earlier->digest == own->digest) {
    *w = earlier->weights;
    w->bias = NULL;
  } else {
    *w = (block_weights){.kernels = block_kernels_for(request->cpu),
                         .format = choose_format(call, &g),
                         .matrices = g.matrices,
                         .n = g.n};
    w->matrix_panels = divide_up(g.n, w->kernels->panel_n);
    w->panel_size = w->kernels->panel_n * block_column_size(&w->format);
    TRY(pack_panels(request, call, w));
    *memo = own;
  }
  if (input_of(call, BLOCKS_BIAS)) TRY(pack_bias(request->region, input_of(call, BLOCKS_BIAS), w));
  for (int i = BLOCKS_CODES; i <= BLOCKS_BIAS; i++)
    if (input_of(call, i)) request->consumed(request->user, call->layer->inputs[i]);
  return NULL;
}

/* ---- Reading ---- */

void blocks_read_column(const block_weights *w, size_t column, float *values) {
  const block_format *f = &w->format;
  size_t width = w->kernels->panel_n, piece = w->kernels->piece_size, lane = column % width;
  size_t size = block_group_size(f);
  const int8_t *at = (const int8_t *)w->panels + column / width * w->panel_size;
  for (size_t k = 0; k < f->k; k += f->block) {
    float scale = (float)load_real(&(tensor){.type = f->scale_type, .data = (void *)at}, lane);
    at += width * block_header_size(f);
    int32_t zero = f->has_zeros ? (at - width)[lane] : 0;
    for (size_t i = 0; i < f->block; i += GROUP_SIZE, at += width * size, values += GROUP_SIZE) {
      int8_t bytes[GROUP_SIZE];
      for (size_t first = 0; first < size; first += piece)
        for (size_t j = 0; j < piece; j++) bytes[first + j] = at[first * width + lane * piece + j];
      for (size_t j = 0; f->has_nibbles && j < GROUP_SIZE / 2; j++) {
        bytes[GROUP_SIZE / 2 + j] = (int8_t)((uint8_t)bytes[j] >> 4);
        bytes[j] &= 15;
      }
      int32_t stored = stored_zero(w);
      for (size_t j = 0; j < GROUP_SIZE; j++)
        values[j] = (float)((int8_t)(bytes[j] - stored) - zero) * scale;
    }
  }
}
