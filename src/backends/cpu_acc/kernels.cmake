# CpuAcc's kernels, compiled once for each instruction set. It appends to `objects`.
set(room ${CMAKE_CURRENT_LIST_DIR})
file(GLOB vector_kernels CONFIGURE_DEPENDS ${room}/kernels/*.c)
file(GLOB real_kernels CONFIGURE_DEPENDS ${room}/kernels/real/*.c)
list(APPEND vector_kernels ${real_kernels})
file(GLOB dot_kernels CONFIGURE_DEPENDS ${room}/kernels/dot/*.c)

# An instruction set: the features that a CPU needs for it, the kernels that it has besides
# microkernels, and its compiler flags. See simd/dispatch.h.
macro(instruction_set isa features kernel_sources)
  add_library(ulna_${isa} OBJECT ${kernel_sources})
  target_link_libraries(ulna_${isa} PRIVATE ulna_internal)
  target_compile_options(ulna_${isa} PRIVATE -DKERNEL_ISA=${isa} -DKERNEL_FEATURES=${features} ${ARGN})
  # GCC would save and restore registers inside the loop over tiles.
  target_compile_options(ulna_${isa} PRIVATE $<$<C_COMPILER_ID:GNU>:-fno-shrink-wrap-separate>)
  # Clang 14 warns of the few short loops that it does not unroll.
  target_compile_options(ulna_${isa} PRIVATE $<$<C_COMPILER_ID:Clang,AppleClang>:-Wno-pass-failed>)
  list(APPEND objects $<TARGET_OBJECTS:ulna_${isa}>)
endmacro()

if(ULNA_PORTABLE_KERNELS OR NOT ULNA_ARCH STREQUAL "aarch64")
  instruction_set(portable 0 "${vector_kernels};${dot_kernels}")
else()
  target_compile_definitions(ulna_internal INTERFACE ULNA_WITHOUT_PORTABLE)
endif()
if(ULNA_ARCH STREQUAL "x86_64")
  # Vectorising address arithmetic would take the ports that the kernels need.
  set(avx2 -fno-tree-slp-vectorize -mavx2 -mfma -mf16c -mbmi2)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
  set(scaled ${room}/kernels/scaled)
  list(APPEND dot_kernels ${scaled}/fixed.c)
  instruction_set(avx2 CPU_AVX2 "${vector_kernels};${dot_kernels}" -DKERNEL_AVX2 ${avx2})
  instruction_set(avxvnni "(CPU_AVX2|CPU_AVX_VNNI)" "${dot_kernels}" -DKERNEL_AVX2 -DKERNEL_DOT
                  ${avx2} -mavxvnni)
  instruction_set(avx512 CPU_AVX512 "${vector_kernels};${dot_kernels};${scaled}/crossed.c"
                  -DKERNEL_AVX512 -DKERNEL_DOT ${avx512})
  instruction_set(amx "(CPU_AVX512|CPU_AMX)" ${scaled}/bfloat16.c -DKERNEL_AVX512 -DKERNEL_DOT
                  ${avx512} -mavx512bf16)
  target_compile_options(ulna_avx512 PRIVATE $<$<CONFIG:Debug>:-O1>) # GCC 12 crashes at -O0
elseif(ULNA_ARCH STREQUAL "aarch64")
  instruction_set(neon CPU_NEON "${vector_kernels};${dot_kernels}" -DKERNEL_NEON)
  set(half_kernels ${real_kernels} ${room}/kernels/fold.c ${room}/kernels/winograd.c)
  instruction_set(float16 CPU_NEON_FLOAT16 "${half_kernels}" -DKERNEL_NEON -DKERNEL_FLOAT16
                  -march=armv8.2-a+fp16)
  instruction_set(dotprod CPU_NEON_DOT "${dot_kernels}" -DKERNEL_NEON -DKERNEL_DOT
                  -march=armv8.2-a+dotprod)
  set(block_kernels ${room}/kernels/dot/blocks.c ${room}/kernels/dot/exact_blocks.c)
  instruction_set(i8mm CPU_NEON_I8MM "${block_kernels}" -DKERNEL_NEON -DKERNEL_DOT -DKERNEL_I8MM
                  -march=armv8.2-a+dotprod+i8mm)
  # SME2 needs only an assembler that knows SME: that of binutils 2.40 or clang 15 will do.
  include(CheckSourceCompiles)
  check_source_compiles(C [[int main(void) { __asm__(".arch_extension sme\n rdsvl x0, #1"); }]]
                        ULNA_ASSEMBLES_SME)
  if(ULNA_ASSEMBLES_SME)
    instruction_set(sme2 CPU_SME2 "" -DKERNEL_NEON)
    instruction_set(sme2_float16 CPU_SME2 "" -DKERNEL_NEON -DKERNEL_FLOAT16 -march=armv8.2-a+fp16)
    target_compile_definitions(ulna_core PRIVATE ULNA_ASSEMBLES_SME)
  endif()
elseif(ULNA_ARCH STREQUAL "arm" AND ULNA_HAS_ARM_FLOATS)
  instruction_set(neon32 CPU_NEON "${vector_kernels};${dot_kernels}" -DKERNEL_NEON32
                  -marm -march=armv7-a -mfpu=neon-vfpv4 -mtune=cortex-a7 -fno-tree-slp-vectorize)
  if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
    # ARMv7's Neon always flushes denormals, as a run may. So GCC uses it for floats only under the
    # "unsafe" flag, and the four after it take back the rewrites that would change results.
    target_compile_options(ulna_neon32 PRIVATE -mfp16-format=ieee -funsafe-math-optimizations
      -fno-associative-math -fno-reciprocal-math -fsigned-zeros -ftrapping-math)
  endif()
endif()

# A file in gemm/microkernels, and the instruction sets to compile it for.
macro(microkernel file)
  foreach(isa ${ARGN})
    if(TARGET ulna_${isa})
      target_sources(ulna_${isa} PRIVATE ${room}/gemm/microkernels/${file}.c)
      string(APPEND microkernels "X(${file}_${isa})\n")
    endif()
  endforeach()
endmacro()

# This one list drives dispatch, tests and benchmarks.
microkernel(f32_fma portable avx2 avx512)
microkernel(i16_madd portable avx2 avxvnni avx512)
microkernel(i8_maddubs avx2)
microkernel(i8_vnni avxvnni avx512)
microkernel(i8_tdpbusd amx)
microkernel(f32_fmla neon)
microkernel(f16_fmla float16)
microkernel(i16_smlal neon)
microkernel(i8_smull neon)
microkernel(i8_sdot dotprod)
microkernel(i8_smmla i8mm)
microkernel(f32_fmopa sme2)
microkernel(f16_fmopa sme2_float16)
microkernel(i8_smopa sme2)
microkernel(f32_vmla neon32)
microkernel(i16_vmlal neon32)
microkernel(i8_vmull neon32)

file(CONFIGURE OUTPUT microkernels.def CONTENT "${microkernels}")
target_include_directories(ulna_core PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
