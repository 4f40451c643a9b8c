/* BlockGather. */
KERNEL(gpu_block_gather_args a) {
  BEGIN();
  if (get_global_id(0) >= a.quads.count) return;
  quad q = quad_at(&a.quads, get_global_id(0));
  uint column = pick_of(m, &a.picks, q.row);
  if (!a.picks.choices) return;
  uint block = block_of(&a.blocks, column, q.column / 4 / GPU_GROUP_QUADS);
  float4 steps =
      block_steps(m, &a.blocks, column, q.column / 4, block_zero_point(m, &a.blocks, block));
  run_chain(m, &a.chain, bits(steps * block_scale(m, &a.blocks, block)), q);
}
