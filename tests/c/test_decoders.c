/* The layers of language models, and the state that a context keeps for them. */
#include <math.h>

#include "graph/element.h"
#include "rig.h"
#include "runtime/shared/runtime.h"

static ulna_id reals(test_net *net, ulna_shape shape) {
  return net_input(net, plain_tensor(ULNA_FLOAT32, shape));
}

static ulna_id ranged(test_net *net, ulna_type type, ulna_shape shape, double low, double high) {
  return net_input(net, net_fill(net, plain_tensor(type, shape), low, high));
}

static bool one_in(test_net *net, int64_t chances) { return net_pick(net, 1, chances) == 1; }

/* ---- Weights in blocks ---- */

typedef struct block_weights {
  ulna_id codes, scales, zero_points;
} block_weights;

static block_weights make_blocks(test_net *net, ulna_shape shape, int64_t block) {
  ulna_type type = (ulna_type)NET_ONE_OF(net, ULNA_UINT4, ULNA_INT4, ULNA_UINT8, ULNA_INT8);
  block_weights w = {net_constant(net, plain_tensor(type, shape)), .zero_points = ULNA_NONE};
  shape.dims[shape.rank - 1] /= block;
  double top = ulna_type_bits(type) == 4 ? 0.02 : 0.002;
  ulna_type scale_type = (ulna_type)NET_ONE_OF(net, ULNA_FLOAT32, ULNA_FLOAT16, ULNA_BFLOAT16);
  w.scales = net_constant(net, net_fill(net, plain_tensor(scale_type, shape), -top, top));
  if (!one_in(net, 3))
    w.zero_points = net_constant(net, plain_tensor(type, one_in(net, 2) ? shape : NO_SHAPE));
  return w;
}

RANDOM_TEST(block_products, 150) {
  int64_t block = NET_ONE_OF(net, 32, 32, 64, 128), k = block * net_pick(net, 1, 5);
  int64_t n = net_pick(net, 1, 70), m = one_in(net, 3) ? 1 : net_pick(net, 2, 37);
  int64_t experts = one_in(net, 4) ? net_pick(net, 1, 4) : 0;
  block_weights w = make_blocks(net, experts ? SHAPE(experts, n, k) : SHAPE(n, k), block);
  ulna_id bias =
      one_in(net, 2)
          ? ULNA_NONE
          : net_constant(net, plain_tensor(ULNA_FLOAT32, experts ? SHAPE(experts, n) : SHAPE(n)));
  ulna_id picks = experts ? ranged(net, ULNA_INT64, SHAPE(m), 0, (double)experts - 1) : ULNA_NONE;
  NET_LAYER(net, "BlockMatMul",
            READS(reals(net, SHAPE(m, k)), w.codes, w.scales, w.zero_points, bias, picks),
            WITH(ULNA_FLAG("exact", one_in(net, 4))));
  net->kernel = "block";
  net_check(net, 1e-4);
}

/* The largest sums that 16 bits could lose, and rows that are all zeros or are not finite. */
RANDOM_TEST(block_products_of_extremes, 24) {
  const ulna_type types[] = {ULNA_UINT4, ULNA_INT4, ULNA_UINT8, ULNA_INT8};
  enum { M = 9, N = 33, K = 256 };
  tensor codes = net_fill(net, plain_tensor(types[seed % 4], SHAPE(N, K)), 0, 0);
  memset(codes.data, (int)NET_ONE_OF(net, 0xff, 0x88, 0x80, 0x7f, 0x77), ulna_tensor_size(&codes));
  tensor x = net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(M, K)), 0, 0);
  for (size_t i = 0; i < (size_t)M * K; i++) store_real(&x, i, (double)(i / K % 3) - 1);
  store_real(&x, 5 * K + 40, NAN);
  tensor scales = net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(N, seed % 3 ? 8 : 1)), 0.5, 1);
  NET_LAYER(net, "BlockMatMul",
            READS(net_input(net, x), net_constant(net, codes), net_constant(net, scales)));
  net_check(net, 1e-4);
}

RANDOM_TEST(embeddings_that_share_their_blocks_with_a_product, 40) {
  int64_t n = net_pick(net, 1, 70), k = 64 * net_pick(net, 1, 3);
  block_weights w = make_blocks(net, SHAPE(n, k), NET_ONE_OF(net, 32, 64));
  ulna_id indices = ranged(net, ULNA_INT32, SHAPE(2, net_pick(net, 1, 5)), 0, (double)n - 1);
  ulna_id rows = NET_LAYER(net, "BlockGather", READS(indices, w.codes, w.scales, w.zero_points));
  net_output(net, rows);
  if (seed % 2)
    net_output(net, NET_LAYER(net, "BlockMatMul",
                              READS(reals(net, SHAPE(3, k)), w.codes, w.scales, w.zero_points)));
  net_check(net, 1e-4);
}

/* ---- Attention ---- */

static ulna_shape heads_in(int form, int64_t batch, int64_t heads, int64_t steps, int64_t depth) {
  return form == 0   ? SHAPE(batch, steps, heads * depth)
         : form == 1 ? SHAPE(batch, heads, steps, depth)
                     : SHAPE(batch, steps, heads, depth);
}

/* Rows past an entry's length hold NaN, which must reach no output but the present. */
static ulna_id cache_of(test_net *net, ulna_type type, ulna_shape shape, const int32_t *used) {
  tensor t = net_fill(net, plain_tensor(type, shape), -1, 1);
  size_t depth = (size_t)shape.dims[3], rows = (size_t)shape.dims[2];
  for (size_t i = 0; used && i < ulna_tensor_count(&t); i++)
    if (i / depth % rows >= (size_t)used[i / depth / rows / (size_t)shape.dims[1]])
      store_real(&t, i, NAN);
  return net_input(net, t);
}

static ulna_id mask_of(test_net *net, ulna_shape shape) {
  tensor t = net_fill(net, plain_tensor(ULNA_FLOAT32, shape), -1, 1);
  size_t keys = (size_t)shape_last(&shape), shown = (size_t)net_pick(net, 1, (int64_t)keys);
  for (size_t i = 0; i < ulna_tensor_count(&t); i++)
    if (i % keys >= shown || one_in(net, 5)) store_real(&t, i, -INFINITY);
  return net_input(net, t);
}

RANDOM_TEST(attention_over_caches, 200) {
  int64_t batch = net_pick(net, 1, 2), key_heads = net_pick(net, 1, 2);
  int64_t heads = key_heads * net_pick(net, 1, 5), depth = NET_ONE_OF(net, 2, 16, 22, 64, 80);
  int64_t width = one_in(net, 4) ? net_pick(net, 1, 40) : depth;
  int64_t steps = one_in(net, 2) ? 1 : net_pick(net, 2, one_in(net, 3) ? 70 : 9);
  int64_t past = net_pick(net, 0, one_in(net, 3) ? 300 : 40), rows = past;
  int form = (int)net_pick(net, 0, 2);
  ulna_type stored = one_in(net, 3) ? ULNA_FLOAT16 : ULNA_FLOAT32;
  ulna_id lengths = ULNA_NONE, total = ULNA_NONE, tables[] = {ULNA_NONE, ULNA_NONE};
  int32_t used[] = {(int32_t)past, (int32_t)net_pick(net, 0, past)};
  bool has_slots = seed % 2;
  if (has_slots) {
    tensor t = net_fill(net, plain_tensor(ULNA_INT32, SHAPE(batch)), 0, 0);
    for (int64_t i = 0; i < batch; i++) store_int(&t, (size_t)i, used[i] + steps);
    lengths = net_input(net, t), total = NET_LIST(net, past + steps);
    rows += steps + net_pick(net, 0, 20);
  }
  if (one_in(net, 2))
    for (int64_t i = 0, pairs = net_pick(net, 1, depth / 2); i < 2; i++)
      tables[i] = net_constant(net, plain_tensor(ULNA_FLOAT32, SHAPE(past + steps, pairs)));
  ulna_id mask = one_in(net, 3)
                     ? mask_of(net, SHAPE(NET_ONE_OF(net, 1, batch), NET_ONE_OF(net, 1, heads),
                                          steps, past + steps))
                     : ULNA_NONE;
  ulna_id positions =
      tables[0] != ULNA_NONE && one_in(net, 3)
          ? ranged(net, ULNA_INT64, SHAPE(batch, steps), 0, (double)(past + steps - 1))
          : ULNA_NONE;
  ulna_id y = NET_LAYER(
      net, "CachedAttention",
      READS(reals(net, heads_in(form, batch, heads, steps, depth)),
            reals(net, heads_in(form, batch, key_heads, steps, depth)),
            reals(net, heads_in(form, batch, key_heads, steps, width)),
            cache_of(net, stored, SHAPE(batch, key_heads, rows, depth), has_slots ? used : NULL),
            cache_of(net, stored, SHAPE(batch, key_heads, rows, width), has_slots ? used : NULL),
            lengths, total, mask, tables[0], tables[1], positions,
            one_in(net, 3) ? reals(net, SHAPE(heads)) : ULNA_NONE),
      WITH(ULNA_INT("heads", heads), ULNA_INT("key_heads", key_heads),
           ULNA_FLOAT("soft_cap", one_in(net, 3) ? 1.5F : 0),
           ULNA_INT("left_window", one_in(net, 3) ? net_pick(net, 0, 50) : -1),
           ULNA_INT("right_window", NET_ONE_OF(net, 0, 0, -1, 2)),
           ULNA_FLAG("interleaved", one_in(net, 2)), ULNA_FLAG("steps_first", form == 2)),
      GIVES({0}, {0}, {0}));
  for (ulna_id i = 0; i < 3; i++) net_output(net, y + i);
  net_check(net, stored == ULNA_FLOAT16 ? 2e-3 : 1e-5);
}

RANDOM_TEST(linear_attention, 60) {
  int64_t batch = net_pick(net, 1, 2), steps = net_pick(net, 1, 9), heads = net_pick(net, 1, 3);
  int64_t depth = net_pick(net, 1, 20), width = net_pick(net, 1, 70);
  ulna_shape decays = SHAPE(batch, steps, heads, NET_ONE_OF(net, 1, depth));
  ulna_shape rates = SHAPE(batch, steps, NET_ONE_OF(net, 1, heads));
  ulna_id y =
      NET_LAYER(net, "LinearAttention",
                READS(reals(net, SHAPE(batch, steps, heads, net_pick(net, 1, 3), depth)),
                      ranged(net, ULNA_FLOAT32, SHAPE(batch, steps, heads, depth), -0.3, 0.3),
                      reals(net, SHAPE(batch, steps, heads, width)),
                      one_in(net, 3) ? ULNA_NONE : reals(net, SHAPE(batch, heads, depth, width)),
                      one_in(net, 3) ? ULNA_NONE : ranged(net, ULNA_FLOAT32, decays, 0, 1),
                      one_in(net, 3) ? ULNA_NONE : ranged(net, ULNA_FLOAT32, rates, 0, 1)),
                GIVES({0}, {0}, {0}));
  for (ulna_id i = 0; i < 1 + (ulna_id)seed % 3; i++) net_output(net, y + i);
  net_check(net, 1e-5);
}

/* An encoder's long sequences, whose scores come from crossed sums on the cores that gain by it. */
RANDOM_TEST(attention_over_long_sequences, 4) {
  int64_t queries = net_pick(net, 256, 270), keys = net_pick(net, 256, 290);
  int64_t depth = NET_ONE_OF(net, 64, 66, 81);
  tensor key = net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(1, keys, depth)), -1, 1);
  tensor query = net_fill(net, plain_tensor(ULNA_FLOAT32, SHAPE(1, queries, depth)), -1, 1);
  if (seed == 1) net_add_specials(net, query);
  for (int64_t i = 0; seed == 2 && i < keys; i++) { /* a large channel that meets zeros */
    store_real(&key, (size_t)(i * depth), 1e6);
  }
  for (int64_t i = 0; seed == 2 && i < queries; i++) store_real(&query, (size_t)(i * depth), 0);
  NET_LAYER(net, "Attention",
            READS(net_input(net, query), net_input(net, key), reals(net, SHAPE(1, keys, 20))),
            WITH(ULNA_FLOAT("scale", 0.125F)));
  net->core = "zen5";
  net_check(net, 1e-5);
}

RANDOM_TEST(products_of_two_int16_inputs, 60) {
  int64_t m = net_pick(net, 1, 20), n = net_pick(net, 1, 40), k = net_pick(net, 1, 150);
  bool transpose_a = one_in(net, 3), transpose_b = one_in(net, 2);
  ulna_shape a = transpose_a ? SHAPE(2, k, m) : SHAPE(2, m, k);
  int64_t batch = net_pick(net, 1, 2);
  ulna_shape b = transpose_b ? SHAPE(batch, n, k) : SHAPE(batch, k, n);
  NET_LAYER(net, "MatMul",
            READS(net_input(net, net_quantized(net, ULNA_INT16, a, 1e-4F, 0)),
                  net_input(net, net_quantized(net, ULNA_INT16, b, 1e-4F, 0))),
            WITH(ULNA_FLAG("transpose_a", transpose_a), ULNA_FLAG("transpose_b", transpose_b)),
            GIVES(net_quantized(net, ULNA_INT16, NO_SHAPE, net_real(net, 1e-3F, 5e-3F), 0)));
  net->kernel = "int16";
  net_check(net, 0);
}

/* ---- Kept state ---- */

static ulna_id named_input(rig *r, const char *name, ulna_shape shape) {
  ulna_id id;
  MUST(r, ulna_network_add_input(r->net, &(tensor){name, ULNA_FLOAT32, shape}, &id));
  return id;
}

/* With keys of 0, the output is the mean of all values so far. */
static void check_mean(rig *r, const float *values, int64_t steps, float mean, size_t length) {
  static const float zeros[200];
  feed_shaped(r, 0, SHAPE(1, steps, 1), zeros);
  feed_shaped(r, 1, SHAPE(1, steps, 1), values);
  run(r);
  assert_float_equal(((float *)ulna_context_output(r->context, 0)->data)[steps - 1], mean, 1e-3);
  assert_int_equal(ulna_context_length(r->context), length);
}

FAILING_SCENARIO(a_kept_cache_outlives_failures) {
  ulna_id key = named_input(r, "key", SHAPE(1, OPEN, 1));
  ulna_id value = named_input(r, "value", SHAPE(1, OPEN, 1));
  ulna_id past_key = named_input(r, "past.key", SHAPE(1, 1, OPEN, 1));
  ulna_id past_value = named_input(r, "past.value", SHAPE(1, 1, OPEN, 1));
  ulna_id y = ADD(r, r->net, "CachedAttention", READS(key, key, value, past_key, past_value),
                  GIVES({"y"}, {"present.key"}, {"present.value"}));
  START_WITH_OUTPUTS(r, y, y + 1, y + 2);
  MUST(r, ulna_context_keep(r->context, "present.*", "past.*", 202, ULNA_FLOAT16));
  float counted[200];
  for (size_t i = 0; i < COUNT_OF(counted); i++) counted[i] = (float)i;
  check_mean(r, counted, 3, 1, 3);
  check_mean(r, counted + 3, 197, 99.5F, 200);
  assert_error(ulna_context_rewind(r->context, 201), ULNA_ERROR_ARGUMENT, "holds 200");
  MUST(r, ulna_context_rewind(r->context, 2));
  check_mean(r, (float[]){8}, 1, 3, 3);
  assert_error(ulna_context_bind_input(r->context, 2, counted, 4), ULNA_ERROR_ARGUMENT, "kept");
  ulna_context_reset(r->context);
  check_mean(r, (float[]){7}, 1, 7, 1);
}

/* A run that finds the pool busy has one thread, and so takes larger tiles of queries. */
SCENARIO(attention_keeps_to_its_arena_while_the_pool_is_busy) {
  enum { STEPS = 384, DEPTH = 128, GUARD = 1 << 20 };
  static float zeros[STEPS][DEPTH], values[STEPS][DEPTH];
  for (size_t i = 0; i < STEPS; i++) values[i][0] = (float)i;
  ulna_id key = named_input(r, "key", SHAPE(1, STEPS, DEPTH));
  ulna_id value = named_input(r, "value", SHAPE(1, STEPS, DEPTH));
  START_WITH_OUTPUTS(r, ADD(r, r->net, "CachedAttention", READS(key, key, value)));
  feed_shaped(r, 0, SHAPE(1, STEPS, DEPTH), zeros);
  feed_shaped(r, 1, SHAPE(1, STEPS, DEPTH), values);
  run(r);
  size_t size = ulna_context_arena_size(r->context);
  char *arena = rig_allocate(r, size + GUARD, ULNA_ARENA_ALIGNMENT);
  memset(arena + size, 1, GUARD);
  MUST(r, ulna_context_set_arena(r->context, arena, size));
  thread_pool *pool = pool_enter(r->options.runtime->pool);
  run(r);
  pool_leave(pool);
  for (size_t i = 0; i < GUARD; i++) assert_int_equal(arena[size + i], 1);
  const float *means = ulna_context_output(r->context, 0)->data;
  for (size_t i = 0; i < STEPS; i++) assert_float_equal(means[i * DEPTH], (float)i / 2, 1e-3);
  rig_release(r, arena);
}

FAILING_SCENARIO(any_growing_state_can_be_kept_and_rewound) {
  ulna_id x = named_input(r, "x", SHAPE(2, 1)), past = named_input(r, "past", SHAPE(2, OPEN));
  ulna_id present =
      ADD(r, r->net, "Concat", READS(past, x), WITH(ULNA_INT("axis", 1)), GIVES({"present"}));
  START_WITH_OUTPUTS(r, unary(r, r->net, "neg", present), present);
  MUST(r, ulna_context_keep(r->context, "present", "past", 0, ULNA_TYPE_UNSET));
  float pair[2];
  feed_shaped(r, 0, SHAPE(2, 1), pair);
  for (int i = 1; i <= 4; i++) {
    pair[0] = (float)i, pair[1] = (float)(10 * i);
    if (i == 4) MUST(r, ulna_context_rewind(r->context, 2));
    run(r);
  }
  check_output(r, 0, FLOATS(-1, -2, -4, -10, -20, -40));
}
