/* A chain alone. */
KERNEL(gpu_map_args a) {
  BEGIN();
  if (get_global_id(0) < a.quads.count)
    run_chain(m, &a.chain, 0, quad_at(&a.quads, get_global_id(0)));
}
