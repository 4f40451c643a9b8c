/* The loop over K of a GEMM, in one of two forms.
 *
 * In the plain form each work-item loads both operands straight from global memory, AT_ONCE words
 * at a time, and the input in pieces of PIECE contiguous elements. The loop has no barrier, and a
 * work-group can use split-K where there are few outputs.
 *
 * The STAGED form is for large products with tensor instructions. Every warp covers all the tile's
 * rows and has columns of its own, so the warps share the input in local memory and keep their
 * weights in registers. They prefetch the next AT_ONCE steps of both while they multiply. */

#define PIECES (PER_WORD / PIECE)
#ifdef SCALES
#define AXES 0
#else
#define AXES (a->reading.window.rank)
#endif
#define INPUT_STORAGE (ELEMENT_SIZE == 1 ? GPU_U8 : a->input.place.form & GPU_STORAGE_MASK)
#define INPUT_SIZE                                                                                 \
  (PIECE > 1 || ELEMENT_SIZE == 1 ? ELEMENT_SIZE : INPUT_STORAGE == GPU_F32 ? 4 : 2)
/* An xor with this turns uint8 into int8, 128 lower. */
#define FLIP ((a->input.place.form & GPU_STORAGE_MASK) == GPU_U8 ? 0x80808080 : 0)
#define IS_LARGE (ROWS * COLUMNS >= 16) /* a compute unit has registers for few such items */
#define WARPS (GROUP / WARP)
#define READ_ROWS (STAGED ? (ROWS + WARPS - 1) / WARPS : ROWS)

/* With IMAGE, the weights are read through an image of their buffer. OpenCL C forbids an image in a
 * struct, so it is passed as a parameter. */
#ifdef IMAGE
#define AND_IMAGE_PARAMETER , read_only image1d_buffer_t image
#define AND_IMAGE , image
#define LOADER INLINE /* Mesa's compiler crashes on an image in a real call */
#else
#define AND_IMAGE_PARAMETER
#define AND_IMAGE
#define LOADER GENERAL
#endif

/* Positions are bytes from a buffer's start, which take fewer registers than pointers. */
typedef struct reader {
  global char *input, *weights;
  uint rows[READ_ROWS], columns[COLUMNS];
  cell origins[READ_ROWS];
  uint runs, run_size; /* the steps along K, and the bytes of all columns' weights in one */
#ifdef SCALES
  memory m;
  uint first_scales[ROWS];
#endif
} reader;

/* The warps of a staged tile fetch its bands of rows in turn. */
INLINE uint staged_band(uint i) { return min((uint)get_local_id(0) / WARP + i * WARPS, ROWS - 1U); }

INLINE reader reader_of(memory m, const gpu_product_args *a, const tile *t, uint2 matrix) {
  seat own = seat_of(&a->tiling);
  reader r = {address(m, (gpu_place){a->input.place.form}),
              address(m, place_in(a->weights_space, 0, 0))};
  EACH (i, READ_ROWS) {
    uint band = STAGED ? staged_band(i) * BAND : own.row + i * a->tiling.row_lanes * BAND;
    uint picture = row_of(a, t, band + get_local_id(0) / RUN % BAND);
    r.origins[i] =
        window_origin(&a->reading.window, output_cell(&a->reading.window, AXES, &picture));
    uint start = matrix.x + position(&a->input.walk, picture) +
                 origin_position(&a->reading.window, AXES, r.origins[i]);
    r.rows[i] = a->input.place.offset + start * INPUT_SIZE;
  }
#ifdef SCALES
  r.m = m;
  EACH (i, ROWS) {
    uint row =
        row_of(a, t, own.row + i * a->tiling.row_lanes * BAND + get_local_id(0) / RUN % BAND);
    r.first_scales[i] = SCALES_BY_PICTURE ? quotient(row, a->reading.scaling.rows) * a->depth : 0;
  }
#endif
  /* Columns past the end read others' weights, or the slack behind them. */
  uint stored_columns = (a->columns + BAND * PAIR - 1) & -(BAND * PAIR);
  r.runs = (a->depth + PER_WORD * RUN - 1) / (PER_WORD * RUN);
  r.run_size = stored_columns * RUN * 16;
  EACH (j, COLUMNS) {
    uint stored = min(t->first_column + own.column + (WARP > 1 ? 0 : j * own.column_stride),
                      stored_columns - BAND * PAIR);
    r.columns[j] =
        a->weights + matrix.y * r.runs * r.run_size + (stored * RUN + get_local_id(0) % WARP) * 16;
  }
  return r;
}

/* Where one of an item's pieces lies along the depth. */
typedef struct piece_place {
  cell shift;
  uint channel;
  bool in_depth;
} piece_place;

INLINE piece_place piece_in(const gpu_product_args *a, uint run, uint piece) {
  uint tap = (run * RUN + get_local_id(0) % RUN) * PER_WORD + piece * PIECE, channel = tap;
  bool in_depth = tap < a->depth;
  if (AXES) channel = take_digit(&tap, a->channels);
  return (piece_place){tap_shift(&a->reading.window, AXES, tap), channel, in_depth};
}

/* Finds the piece in the reader's row `i`. Returns false if it is in the padding or past K. */
INLINE bool find_piece(const gpu_product_args *a, const reader *r, uint i, const piece_place *p,
                       global char **found) {
  int at;
  bool meets = tap_position(&a->reading.window, AXES, r->origins[i], p->shift, &at);
  at += p->channel * (PIECE == 1 ? a->channel_stride : 1);
  *found = r->input + (r->rows[i] + (uint)at * INPUT_SIZE);
  return p->in_depth && meets;
}

INLINE void load_weights(const reader *r, uint run, bool exists,
                         uint4 *weights AND_IMAGE_PARAMETER) {
  EACH (j, COLUMNS) {
    uint at = r->columns[j] + run * r->run_size;
    weights[j] = 0;
#ifdef IMAGE
    if (exists) weights[j] = read_imageui(image, (int)(at / GPU_WORD_SIZE));
#else
    if (exists) weights[j] = AS(uint4, r->weights + at)[WARP > 1 ? j * WARP : 0];
#endif
  }
}

#ifdef SCALES
INLINE float4 scale_quad(const gpu_scaling *s, const reader *r, uint i, uint channel, float4 x) {
  float4 scale = real(load(r->m, s->scale, (int)(r->first_scales[i] + channel) + LANES));
  x = SCALES_WITH_BIAS ? mad(x, scale, real(load(r->m, s->bias, (int)channel + LANES))) : x * scale;
  return clamp_real(x, s->min, s->max);
}
#endif

/* Scales one step of the input, in a build with SCALES. Elements past K stay 0. */
INLINE void scale_input(const gpu_product_args *a, const reader *r, uint run, uint4 *input) {
#ifdef SCALES
  piece_place place = piece_in(a, run, 0);
  uint channel = place.in_depth ? place.channel : 0;
  EACH (i, ROWS) {
    uint4 word = input[i];
#ifdef HALVES
    float8 x = vload_half8(0, (half *)&word);
    x.lo = scale_quad(&a->reading.scaling, r, i, channel, x.lo);
    x.hi = scale_quad(&a->reading.scaling, r, i, channel + 4, x.hi);
    vstore_half8_rte(x, 0, (half *)&word);
#else
    word = as_uint4(scale_quad(&a->reading.scaling, r, i, channel, as_float4(word)));
#endif
    input[i] = place.in_depth ? word : 0;
  }
#endif
}

#if STAGED
#define SLAB (ROWS * WARP) /* words, in the order in which a warp's items take them */

/* Starts copying one step of the input to local memory. Padding and elements past K become 0. */
INLINE void fetch_input(const gpu_product_args *a, const reader *r, uint run, local uint4 *slab) {
  piece_place place = piece_in(a, run, 0);
  EACH (i, READ_ROWS) {
    global char *from;
    uint size = find_piece(a, r, i, &place, &from) ? 16 : 0;
    local uint4 *to = slab + (staged_band(i) * WARP + (uint)get_local_id(0) % WARP);
    __asm__ volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"((uint)(size_t)to),
                     "l"(from), "r"(size)
                     : "memory");
  }
}

INLINE void await_input(void) {
  __asm__ volatile("cp.async.wait_all;" ::: "memory");
  barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void sum_tile(const gpu_product_args *a, const reader *r, local uint4 *slabs, sums *s) {
  uint4 weights[AT_ONCE][COLUMNS];
  EACH (d, AT_ONCE) {
    fetch_input(a, r, d, slabs + d * SLAB);
    load_weights(r, d, d < r->runs, weights[d]);
  }
#pragma unroll 1
  for (uint next = AT_ONCE, full = 0; next - AT_ONCE < r->runs; next += AT_ONCE, full ^= AT_ONCE) {
    words w[AT_ONCE];
    await_input();
    local const uint4 *own = slabs + (full * SLAB + (uint)get_local_id(0) % WARP);
    EACH (d, AT_ONCE) {
      /* A plain copy would be made in the turn before, which would then wait for the load. */
      uint kept = (int)(next - AT_ONCE + d - r->runs) >> 31;
      EACH (j, COLUMNS) w[d].weights[j] = weights[d][j] & kept;
      fetch_input(a, r, next + d, slabs + ((full ^ AT_ONCE) + d) * SLAB);
      load_weights(r, min(next + d, r->runs - 1), true, weights[d]);
    }
    KEEP_LOADS_ABOVE();
    EACH (d, AT_ONCE) {
      EACH (i, ROWS) w[d].input[i] = own[d * SLAB + i * WARP];
      scale_input(a, r, next - AT_ONCE + d, w[d].input);
      multiply(s, &w[d]);
    }
  }
  await_input();
}
#else
/* Loads a piece if it lies inside the input, and otherwise gives `fill`. */
INLINE uint4 load_piece(const gpu_product_args *a, global char *p, bool meets, uint fill) {
  uint4 piece = fill;
#if PIECE == 1
  if (meets) piece.x = load_one(p, INPUT_STORAGE, 0);
#elif PIECES == 4
  if (meets) piece.x = *AS(uint, p);
#elif PIECES == 2
  if (meets) piece.lo = *AS(uint2, p);
#else
  if (meets) piece = *AS(uint4, p);
#endif
  return piece;
}

INLINE uint4 join_pieces(const uint4 *p) {
#if PIECES == 1
  return p[0];
#elif PIECES == 2
  return (uint4)(p[0].lo, p[1].lo);
#elif PIECES == 4
  return (uint4)(p[0].x, p[1].x, p[2].x, p[3].x);
#elif PIECES == 8
  uint4 halves;
  uint8 floats = (uint8)(p[0].x, p[1].x, p[2].x, p[3].x, p[4].x, p[5].x, p[6].x, p[7].x);
  vstore_half8_rte(as_float8(floats), 0, (half *)&halves);
  return halves;
#else
  uint4 bytes = 0;
  EACH (i, 4) bytes |= ((uint4)(p[i].x, p[4 + i].x, p[8 + i].x, p[12 + i].x) & 255) << 8 * i;
  return bytes;
#endif
}

/* Padding reads as the zero point, and elements past K as 0. */
LOADER void load_words(const gpu_product_args *a, const reader *r, uint run, bool exists,
                       words *w AND_IMAGE_PARAMETER) {
  uint4 pieces[ROWS][PIECES];
  EACH (p, PIECES) {
    piece_place place = piece_in(a, run, p);
#ifdef BYTES
    uint fill = FLIP ^ (place.in_depth ? (a->zero_point & 255) * 0x01010101U : 0);
#else
    uint fill = 0;
#endif
    EACH (i, ROWS) {
      global char *from;
      bool meets = find_piece(a, r, i, &place, &from);
      pieces[i][p] = load_piece(a, from, meets, fill);
    }
  }
  EACH (i, ROWS) w->input[i] = join_pieces(pieces[i]) ^ (ELEMENT_SIZE == 1 ? FLIP : 0);
  load_weights(r, run, exists, w->weights AND_IMAGE);
}

INLINE void sum_tile(const gpu_product_args *a, const reader *r, local uint4 *unused,
                     sums *s AND_IMAGE_PARAMETER) {
  uint splits = DIRECT ? 1 : 1 << a->tiling.split_bits, words_done = 0;
#pragma unroll 1
  for (uint first = seat_of(&a->tiling).split; first < r->runs; first += AT_ONCE * splits) {
    words loaded[AT_ONCE];
    EACH (d, AT_ONCE)
      load_words(a, r, first + d * splits, !d || first + d * splits < r->runs,
                 &loaded[d] AND_IMAGE);
#if defined(TENSOR) && (AT_ONCE > 1 || (IS_LARGE && PIECES == 1))
    KEEP_LOADS_ABOVE();
#endif
    EACH (d, AT_ONCE) scale_input(a, r, first + d * splits, loaded[d].input);
    EACH (d, AT_ONCE) multiply(s, &loaded[d]);
#ifdef UNSETTLED_WORDS
    if ((words_done += AT_ONCE) % UNSETTLED_WORDS == 0) settle(s);
#endif
  }
}
#endif
