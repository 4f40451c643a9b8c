if(ULNA_ARCH MATCHES "^(x86_64|aarch64)$")
  add_executable(ulna_peaks peaks.c)
  target_link_libraries(ulna_peaks PRIVATE ulna_open ulna_internal)
  set_target_properties(ulna_peaks PROPERTIES OUTPUT_NAME peaks)
endif()

add_executable(time_model time_model.c)
target_link_libraries(time_model PRIVATE ulna ulna_internal ulna_program)

# The guest serves bench.arm and the tests of cross builds. It is static, so that a traced address is
# the one in its symbol table. The plug-in, which bench.arm compiles itself, is listed for the lint.
add_executable(arm_guest EXCLUDE_FROM_ALL arm/guest.c)
target_link_libraries(arm_guest PRIVATE ulna_open ulna_program)
target_link_options(arm_guest PRIVATE $<$<NOT:$<PLATFORM_ID:Darwin>>:-static>)
add_library(arm_plugin OBJECT EXCLUDE_FROM_ALL arm/plugin.c)

add_executable(rates rates.c)
target_link_libraries(rates PRIVATE ulna_open ulna_internal)

if(NOT APPLE) # whose linker cannot wrap a function
  add_executable(plans plans.c)
  target_link_libraries(plans PRIVATE ulna_open ulna_internal)
  target_link_options(plans PRIVATE LINKER:--wrap=pool_for)
endif()

if(ULNA_ARCH STREQUAL "x86_64" AND ULNA_IS_ELF AND NOT ULNA_SANITIZE)
  add_library(hold_to_avx2 MODULE hold_to_avx2.c)
  target_link_options(hold_to_avx2 PRIVATE LINKER:-z,initfirst) # before any engine asks
endif()
