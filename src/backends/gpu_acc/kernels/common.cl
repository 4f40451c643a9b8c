/* What every kernel uses: its frame, indices, and elements of any storage.
 *
 * The host defines GROUP, the size of a work-group, and PINS, a PIN for each word of the arguments
 * that this build takes as a constant. A kernel is right with any or none of them. PORTS(X) has an
 * X for each of its ports.
 *
 * Loops call `mad`, which is a fused multiply-add where the device has one. Adreno and Mesa emulate
 * `fma`. */
#pragma OPENCL FP_CONTRACT OFF

#define INLINE static inline __attribute__((always_inline))
/* Large functions that only a specialised build can make small. */
#ifdef SPECIALIZED
#define GENERAL INLINE
#else
#define GENERAL static __attribute__((noinline))
#endif
#define UNROLL _Pragma("unroll")
#define EACH(name, end) UNROLL for (uint name = 0; name < (end); name++)

/* Drops an array's first element. A loop that is not unrolled can so keep the array in registers.
 */
#define SHIFT_DOWN(array, count)                                                                   \
  EACH (shifted, count - 1) array[shifted] = array[shifted + 1]

#define PORT_FIELD(i) global char *port##i;
typedef struct memory {
  global char *arena, *constants, *tables;
  PORTS(PORT_FIELD)
} memory;

#define PORT_PARAMETER(i) global char *port##i,
#define PORT_ARGUMENT(i) port##i,
#define KERNEL(...)                                                                                \
  kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void run(                              \
      global char *arena, global char *constants, global char *tables,                             \
      PORTS(PORT_PARAMETER) __VA_ARGS__)
#define PIN(position, value) ((uint *)&a)[position] = value;
#define BEGIN() PINS const memory m = {arena, constants, tables, PORTS(PORT_ARGUMENT)}

/* A value: an integer, or the bits of a float. */
#ifdef WIDE
typedef long word;
typedef long4 word4;
#define convert_word4 convert_long4
#else
typedef int word;
typedef int4 word4;
#define convert_word4 convert_int4
#endif

INLINE float4 real(word4 x) { return as_float4(convert_int4(x)); }
INLINE word4 bits(float4 x) { return convert_word4(as_int4(x)); }

/* `mask ? a : b`, for the result of a comparison. Rusticl 22.3 always gives `b` for that expression
 * once the mask has been widened to 64 bits. */
INLINE word4 choose(word4 mask, word4 a, word4 b) { return bitselect(b, a, mask); }

#define LANES ((int4)(0, 1, 2, 3))

/* ---- Indices ---- */

INLINE uint quotient(uint n, gpu_divisor d) {
  return (mul_hi(n, d.magic) + n) >> (32 - clz(d.value - 1));
}

/* Divides `*n`, and returns the remainder. */
INLINE uint take_digit(uint *n, gpu_divisor d) {
  uint whole = *n;
  *n = quotient(whole, d);
  return whole - *n * d.value;
}

INLINE int position(const gpu_walk *w, uint index) {
  int at = 0;
  EACH (i, GPU_WALK_RANK) {
    if (i + 1 == w->rank) at += (int)index * w->strides[i];
    if (i + 1 < GPU_WALK_RANK && i + 1 < w->rank)
      at += (int)take_digit(&index, w->counts[i % (GPU_WALK_RANK - 1)]) * w->strides[i];
  }
  return at;
}

/* Lanes past a quad's `count` repeat its last. */
INLINE int4 quad_lanes(uint count) { return min(LANES, (int4)(count - 1)); }

GENERAL int4 positions(const gpu_walk *w, uint index, uint count) {
  uint4 i = index + as_uint4(quad_lanes(count));
  return (int4)(position(w, index), position(w, i.y), position(w, i.z), position(w, i.w));
}

typedef struct quad {
  uint row, column, index, count;
} quad;

INLINE quad quad_at(const gpu_quads *quads, uint number) {
  quad q = {number};
  q.column = take_digit(&q.row, quads->in_row) * 4;
  q.index = q.row * quads->length + q.column;
  q.count = min(quads->length - q.column, 4U);
  return q;
}

/* ---- Elements ---- */

INLINE gpu_place place_in(uint space, uint offset, uint form) {
  return (gpu_place){form | space << GPU_SPACE_SHIFT, offset};
}

INLINE global char *address(memory m, gpu_place p) {
  uint space = p.form >> GPU_SPACE_SHIFT & GPU_SPACE_MASK;
  global char *buffer = space == GPU_ARENA       ? m.arena
                        : space == GPU_CONSTANTS ? m.constants
                                                 : m.tables;
#define CHOOSE_PORT(i) buffer = space == GPU_FIRST_PORT + i ? m.port##i : buffer;
  PORTS(CHOOSE_PORT)
  return buffer + p.offset;
}

INLINE bool holds_floats(gpu_place p) { return (p.form & GPU_STORAGE_MASK) <= GPU_BF16; }

#define AS(type, pointer) ((global type *)(pointer))

INLINE word load_one(global char *p, uint storage, int at) {
  switch (storage) {
  case GPU_F16: return as_int(vload_half(0, AS(half, p) + at));
  case GPU_BF16: return as_int((uint)AS(ushort, p)[at] << 16);
  case GPU_I8: return AS(char, p)[at];
  case GPU_U8: return AS(uchar, p)[at];
  case GPU_I16: return AS(short, p)[at];
  case GPU_U16: return AS(ushort, p)[at];
#ifdef WIDE
  case GPU_U32: return AS(uint, p)[at];
  case GPU_I64: return AS(long, p)[at];
#endif
  default: return AS(int, p)[at];
  }
}

GENERAL word4 load(memory m, gpu_place place, int4 at) {
  global char *p = address(m, place);
  uint storage = place.form & GPU_STORAGE_MASK;
  if (place.form & GPU_QUADS) {
    if (storage == GPU_F16) {
      ushort4 halves = *AS(ushort4, AS(ushort, p) + at.x);
      return bits(vload_half4(0, (half *)&halves));
    }
    if (storage == GPU_I8) return convert_word4(*AS(char4, p + at.x));
    if (storage == GPU_U8) return convert_word4(*AS(uchar4, p + at.x));
    if (storage == GPU_I16) return convert_word4(*AS(short4, AS(short, p) + at.x));
    if (storage == GPU_F32 || storage == GPU_I32)
      return convert_word4(*AS(int4, AS(int, p) + at.x));
  }
  return (word4)(load_one(p, storage, at.x), load_one(p, storage, at.y), load_one(p, storage, at.z),
                 load_one(p, storage, at.w));
}

INLINE void store_one(global char *p, uint storage, int at, word x) {
  uint low = (uint)x;
  switch (storage) {
  case GPU_F16: vstore_half_rte(as_float(low), 0, AS(half, p) + at); break;
  case GPU_BF16:
    low = isnan(as_float(low)) ? low | 0x400000 : low + 0x7fff + (low >> 16 & 1);
    AS(ushort, p)[at] = low >> 16;
    break;
  case GPU_I8:
  case GPU_U8: AS(uchar, p)[at] = low; break;
  case GPU_I16:
  case GPU_U16: AS(ushort, p)[at] = low; break;
  case GPU_I64: AS(long, p)[at] = x; break;
  default: AS(uint, p)[at] = low;
  }
}

GENERAL void store(memory m, gpu_place place, int4 at, uint count, word4 x) {
  global char *p = address(m, place);
  uint storage = place.form & GPU_STORAGE_MASK;
  bool quads = place.form & GPU_QUADS;
  if (quads && storage == GPU_F16) {
    ushort4 halves;
    vstore_half4_rte(real(x), 0, (half *)&halves);
    *AS(ushort4, AS(ushort, p) + at.x) = halves;
  } else if (quads && (storage == GPU_I8 || storage == GPU_U8)) {
    *AS(uchar4, p + at.x) = convert_uchar4(x);
  } else if (quads && (storage == GPU_F32 || storage == GPU_I32)) {
    *AS(int4, AS(int, p) + at.x) = convert_int4(x);
  } else {
    store_one(p, storage, at.x, x.x);
    if (count > 1) store_one(p, storage, at.y, x.y);
    if (count > 2) store_one(p, storage, at.z, x.z);
    if (count > 3) store_one(p, storage, at.w, x.w);
  }
}

/* Reads an index of any integer type, and tells whether it is among `length`. */
INLINE bool load_index(memory m, gpu_place place, uint at, uint length, bool counts_back,
                       uint *index) {
  global char *p = address(m, place);
  uint storage = place.form & GPU_STORAGE_MASK;
  long given = storage == GPU_I64 ? AS(long, p)[at] : load_one(p, storage, at);
  if (storage == GPU_U32) given &= UINT_MAX;
  given += given < 0 && counts_back ? length : 0;
  *index = (uint)given;
  return given >= 0 && given < length;
}

/* Ends the run with an error. The largest report wins. */
INLINE void report_fault(memory m, uint report) { atomic_max(AS(uint, m.arena), report); }

/* ---- Arithmetic ---- */

/* The operations that reduce. NaN wins a minimum and a maximum. */
GENERAL word4 combine(uint op, word4 a, word4 b) {
  float4 x = real(a), y = real(b);
  switch (op) {
  case OP_ADD: return bits(x + y);
  case OP_MUL: return bits(x * y);
  case OP_MIN: return bits(isnan(y) || y < x ? y : x);
  case OP_MAX: return bits(isnan(y) || y > x ? y : x);
  case OP_ADD_INT: return a + b;
  case OP_MUL_INT: return a * b;
  case OP_MIN_INT: return min(a, b);
  default: return max(a, b);
  }
}

/* A sum that does not drift: `lost` carries what `total` could not hold to the next term. */
typedef struct long_sum {
  float4 total, lost;
} long_sum;

INLINE void sum_add(long_sum *s, float4 x) {
  float4 term = x + s->lost, total = s->total + term;
  s->lost = isfinite(total) ? term - (total - s->total) : 0;
  s->total = total;
}

#ifdef DIVIDES_EXACTLY
INLINE float4 divide_exactly(float4 x, float4 y) { return x / y; }
#else
/* The correctly rounded quotient, if it is a normal float. OpenCL's own may be 3 units off in the
 * last place. What it leaves over of the mantissas is small, so it is exact in 32 bits. */
GENERAL float4 divide_exactly(float4 x, float4 y) {
  int4 x_exponent, y_exponent;
  float4 a = frexp(fabs(x), &x_exponent), b = frexp(fabs(y), &y_exponent);
  int4 is_less = a < b, is_plain = a >= 0.5F && a < 1 && b >= 0.5F && b < 1;
  a = is_plain ? is_less ? a + a : a : 1;
  b = is_plain ? b : 1;
  uint4 dividend = convert_uint4(a * 0x1p24F), divisor = convert_uint4(b * 0x1p24F);
  int4 whole = convert_int4(a / b * 0x1p23F);
  int4 rest = as_int4((dividend << 23) - as_uint4(whole) * divisor), unit = as_int4(divisor);
  int4 missed = convert_int4_rte(convert_float4(rest) / convert_float4(unit));
  rest -= missed * unit;
  whole += missed - (2 * rest > unit) + (2 * rest < -unit);
  float4 size = ldexp(convert_float4(whole), x_exponent - y_exponent + is_less - 23);
  return is_plain ? copysign(size, as_float4(as_int4(x) ^ as_int4(y))) : x / y;
}
#endif

#ifndef PTX
#define KEEP_LOADS_ABOVE()
#else
/* It does nothing, but the assembler moves no load across it to save registers. */
#define KEEP_LOADS_ABOVE() __asm__ volatile("pmevent 0;" ::: "memory")

/* The value of the work-item in this warp whose number differs by `distance`, a power of two. */
INLINE int exchange(int x, uint distance) {
  __asm__ volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(x) : "r"(distance));
  return x;
}
#endif

/* Keeps NaN. */
INLINE float4 clamp_real(float4 x, float low, float high) {
  x = x < low ? (float4)low : x;
  return x > high ? (float4)high : x;
}

INLINE int4 round_steps(float4 steps, float low, float high) {
  return convert_int4_rte(fmin(fmax(isnan(steps) ? (float4)0 : steps, low), high));
}

/* An integer that orders as the float does, with NaN last. */
INLINE int4 float_order(float4 x) {
  int4 size = as_int4(x) & INT_MAX;
  return isnan(x) ? (int4)INT_MAX : as_int4(x) < 0 ? -size : size;
}

/* Reads the word at this byte of the plan's tables, and those after it. */
#define TABLE(type, offset) AS(const type, m.tables + (offset))
