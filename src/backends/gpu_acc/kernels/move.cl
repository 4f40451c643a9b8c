/* Moves one unit of bytes. */
INLINE void move_unit(uint unit, global char *to, int to_at, global char *from, int from_at) {
  switch (unit) {
  case 1: to[to_at] = from[from_at]; break;
  case 2: AS(ushort, to)[to_at] = AS(ushort, from)[from_at]; break;
  case 4: AS(uint, to)[to_at] = AS(uint, from)[from_at]; break;
  case 8: AS(uint2, to)[to_at] = AS(uint2, from)[from_at]; break;
  default: AS(uint4, to)[to_at] = AS(uint4, from)[from_at];
  }
}
