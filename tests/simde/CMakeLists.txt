# The kernel tests once more, with the AVX-512 kernels built over SIMDe to run on AVX2.
include(CheckCSourceRuns)
if(NOT ULNA_ARCH STREQUAL "x86_64" OR CMAKE_CROSSCOMPILING OR ULNA_SANITIZE)
  return()
endif()
check_c_source_runs("int main(void) {
  return !__builtin_cpu_supports(\"avx2\") ||
         (__builtin_cpu_supports(\"avx512vnni\") && __builtin_cpu_supports(\"avx512vbmi\"));
}" ULNA_LACKS_AVX512)
option(ULNA_SIMDE "Test the AVX-512 kernels through SIMDe" ${ULNA_LACKS_AVX512})
if(NOT ULNA_SIMDE)
  return()
endif()

get_target_property(sources ulna_avx512 SOURCES)
get_target_property(options ulna_avx512 COMPILE_OPTIONS)
list(FILTER options EXCLUDE REGEX "^-mavx512")
add_library(simde_kernels OBJECT ${sources})
target_link_libraries(simde_kernels PRIVATE ulna_internal)
# Rolled loops draw false warnings, and the native build gives the true ones.
target_compile_options(simde_kernels PRIVATE ${options} -DKERNEL_EMULATED -O1 -w -Wno-psabi)
target_precompile_headers(simde_kernels PRIVATE avx512.h)

add_library(simde_cpu OBJECT ${PROJECT_SOURCE_DIR}/src/base/os/x86.c)
target_link_libraries(simde_cpu PRIVATE ulna_internal)
# The CPU claims AVX-512 and nothing else that it lacks, since no other kernel is emulated.
target_compile_options(
  simde_cpu PRIVATE
  [[-D__builtin_cpu_supports(x)=(!__builtin_strncmp(x,"avx512",6)||__builtin_cpu_supports(x))]])

# These objects come before the library's archive, so the linker leaves out its own.
add_custom_target(simde_tests)
foreach(source ${programs})
  file(STRINGS ${source} checks_kernels REGEX "net_check\\(")
  if(NOT checks_kernels)
    continue()
  endif()
  get_filename_component(name ${source} NAME_WE)
  add_executable(simde_${name} $<TARGET_OBJECTS:${name}>)
  target_link_libraries(simde_${name} PRIVATE simde_kernels simde_cpu test_support)
  add_dependencies(simde_tests simde_${name})
  add_test(NAME simde_${name} COMMAND simde_${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(simde_${name} PROPERTIES ENVIRONMENT ULNA_TEST_SCALE=0.2)
endforeach()
