/* Gather and GatherNd. An index that is out of range is reported, and reads nothing. */
KERNEL(gpu_gather_args a) {
  BEGIN();
  if (get_global_id(0) >= a.total) return;
  uint outer = get_global_id(0), unit = take_digit(&outer, a.inner),
       pick = take_digit(&outer, a.count);
  uint tuple = quotient(outer, a.outer) * a.count.value + pick, row = 0;
  bool fits = true;
  EACH (i, 8) {
    if (i >= a.depth) continue;
    uint index;
    fits &= load_index(m, a.indices, tuple * a.depth + i, a.lengths[i], a.counts_back, &index);
    row = row * a.lengths[i] + index;
  }
  if (!fits) report_fault(m, a.report);
  else
    move_unit(a.unit, address(m, a.output), get_global_id(0), address(m, a.table),
              (outer * a.rows + row) * a.inner.value + unit);
}
