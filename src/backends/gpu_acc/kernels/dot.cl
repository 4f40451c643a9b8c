/* Dot products of signed bytes, with the instruction that the host has found. */
#ifdef BYTES
#if defined(DOT_ARM_ACCUMULATE)
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_accumulate_int8 : enable
#elif defined(DOT_ARM)
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#endif

INLINE int dot_bytes(uint a, uint b, int total) {
#if defined(DOT_PTX)
  __asm__("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(total) : "r"(a), "r"(b));
  return total;
#elif defined(DOT_ARM_ACCUMULATE)
  return arm_dot_acc(as_char4(a), as_char4(b), total);
#elif defined(DOT_ARM)
  return total + arm_dot(as_char4(a), as_char4(b));
#elif defined(DOT_KHR)
  return total + dot_4x8packed_ss_int(a, b);
#else
  int4 products = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
  return total + products.x + products.y + products.z + products.w;
#endif
}

INLINE int dot_words(uint4 a, uint4 b, int total) {
  return dot_bytes(a.w, b.w, dot_bytes(a.z, b.z, dot_bytes(a.y, b.y, dot_bytes(a.x, b.x, total))));
}
#endif
