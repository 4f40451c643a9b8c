/* Quantises a product's input while running, as input_encoding_of has it. */
KERNEL(gpu_round_args a) {
  BEGIN();
  local int4 shared[GROUP];
  const gpu_lines *l = &a.lines;
  line n = line_of(l, get_group_id(0));
  int4 least = 0, most = 0;
  FOR_ELEMENTS (i, n, l->length) {
    least = combine(OP_MIN, least, line_load(m, l, &n, i));
    most = combine(OP_MAX, most, line_load(m, l, &n, i));
  }
  float low = real(line_total(l, &n, OP_MIN, least, shared)).x;
  float high = real(line_total(l, &n, OP_MAX, most, shared)).x;
  float scale =
      divide_exactly(a.symmetric ? fmax(-low, high) : high - low, a.symmetric ? 127 : 255).x;
  if (scale < FLT_MIN) scale = 1;
  if (!isfinite(low) || !isfinite(high)) scale = NAN;
  int zero_point = a.symmetric ? 0 : round_steps(divide_exactly(-low, scale), 0, 255).x - 128;
  if (n.exists && n.first == 0)
    AS(int2, arena + a.encodings)[n.quad.index] = (int2)(as_int(scale), zero_point);
  FOR_ELEMENTS (i, n, n.exists ? l->length : 0) {
    int4 steps = round_steps(divide_exactly(line_reals(m, l, &n, i), scale), -128 - zero_point,
                             127 - zero_point);
    run_chain(m, &a.chain, steps + zero_point, line_output(l, &n, i));
  }
}
