/* All the strided copies of a movement layer. */
KERNEL(gpu_copy_args a) {
  BEGIN();
  uint number = get_group_id(0), group = take_digit(&number, a.groups);
  global const gpu_copy *c = TABLE(gpu_copy, a.copies) + number;
  for (uint i = group * GROUP + get_local_id(0); i < c->count; i += a.groups.value * GROUP) {
    int from = 0, to = 0;
    for (uint axis = 0, rest = i; axis < c->rank; axis++) {
      int digit = take_digit(&rest, c->axes[axis].count);
      from += digit * c->axes[axis].from;
      to += digit * c->axes[axis].to;
    }
    move_unit(c->unit, address(m, c->to), to, address(m, c->from), from);
  }
}
