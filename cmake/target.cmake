# What the compiler builds for. CMAKE_SYSTEM_PROCESSOR describes the kernel, which on 32-bit
# Raspberry Pi OS says aarch64. This sets:
#
#   ULNA_ARCH            x86_64, aarch64, arm (32-bit) or other
#   ULNA_SYSTEMS         the folders of src/base/os that it needs: posix with linux or macos, or windows
#   ULNA_IS_ELF          true on Linux and Android
#   ULNA_ORIGIN          how a search path for libraries names the folder of the file that holds it
#   ULNA_HAS_ARM_FLOATS  true on Arm, unless floats are computed in software
#   ULNA_ATOMIC_LIBRARY  atomic, where 64-bit atomics are calls into libatomic, as on ARMv6
include(CheckCSourceCompiles)
include(CheckSymbolExists)

if(MSVC)
  message(FATAL_ERROR "Ulna's kernels need GCC or clang with GCC's options. On Windows, build with "
                      "mingw-w64, as in MSYS2. Programs that use the library may be built with MSVC.")
elseif(WIN32)
  set(ULNA_SYSTEMS windows)
  enable_language(RC)
  # LiteRT frees memory that the delegate allocates, so both must have one C runtime.
  check_symbol_exists(_UCRT stdio.h ULNA_HAS_UCRT)
  if(NOT ULNA_HAS_UCRT)
    message(FATAL_ERROR "Ulna needs the Universal C Runtime. In MSYS2, use the UCRT64 environment.")
  endif()
  if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
    # GCC aligns the stack to only 16 bytes here, yet spills wider vectors with aligned moves.
    add_compile_options(-Wa,-muse-unaligned-vector-move)
    # Nothing then needs the compiler's DLLs.
    add_link_options(-static-libgcc)
  endif()
elseif(APPLE)
  set(ULNA_SYSTEMS posix macos)
  set(ULNA_ORIGIN @loader_path)
  # Plug-ins are ordinary dynamic libraries, not bundles.
  set(CMAKE_SHARED_MODULE_SUFFIX .dylib)
  set(CMAKE_SHARED_MODULE_CREATE_C_FLAGS ${CMAKE_SHARED_LIBRARY_CREATE_C_FLAGS})
else()
  set(ULNA_SYSTEMS posix linux)
  set(ULNA_ORIGIN $ORIGIN)
  set(ULNA_IS_ELF TRUE)
endif()
if(NOT WIN32)
  set(CMAKE_C_VISIBILITY_PRESET hidden)
endif()

set(ULNA_ARCH other)
foreach(arch x86_64 aarch64 arm)
  check_symbol_exists(__${arch}__ "" ULNA_TARGETS_${arch})
  if(ULNA_TARGETS_${arch})
    set(ULNA_ARCH ${arch})
    break()
  endif()
endforeach()
check_symbol_exists(__ARM_FP "" ULNA_HAS_ARM_FLOATS)

# Devices with 16 KiB pages refuse a library that is aligned to less. The NDK does this itself only
# from r28.
if(ANDROID)
  add_link_options(LINKER:-z,max-page-size=16384 LINKER:-z,common-page-size=16384)
endif()

check_c_source_compiles("#include <stdatomic.h>
_Atomic long long value;
int main(void) { return atomic_compare_exchange_weak(&value, &(long long){0}, 1); }"
  ULNA_HAS_INLINE_ATOMICS)
if(NOT ULNA_HAS_INLINE_ATOMICS)
  set(ULNA_ATOMIC_LIBRARY atomic)
endif()
