# One cmocka program for each c/test_*.c. They may use the library's internal headers.
find_library(CMOCKA_LIBRARY cmocka REQUIRED)
find_path(CMOCKA_INCLUDE_DIR cmocka.h REQUIRED)

add_library(test_support STATIC c/support.c c/gpu_gaps.c c/main.c)
target_link_libraries(test_support PUBLIC ulna_open ulna_internal ${CMOCKA_LIBRARY})
target_compile_definitions(test_support PUBLIC BUILD_FOLDER="${PROJECT_BINARY_DIR}")
target_include_directories(test_support SYSTEM PUBLIC ${CMOCKA_INCLUDE_DIR})

file(GLOB programs CONFIGURE_DEPENDS c/test_*.c)
foreach(source ${programs})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()
target_link_options(test_steady PRIVATE LINKER:--wrap=malloc,--wrap=pthread_mutex_lock)
add_dependencies(test_plugin ulna_clamp)
target_link_libraries(test_delegate PRIVATE ulna_delegate)

# The tests of products once more, with AMX emulated.
if(ULNA_ARCH STREQUAL "x86_64")
  foreach(name test_microkernels test_products test_scaled)
    add_executable(amx_${name} $<TARGET_OBJECTS:${name}> c/amx_emulator.c)
    target_link_libraries(amx_${name} PRIVATE test_support)
    target_link_options(amx_${name} PRIVATE LINKER:--wrap=find_features,--wrap=pthread_sigmask)
    add_test(NAME amx_${name} COMMAND amx_${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(amx_${name} PROPERTIES ENVIRONMENT ULNA_TEST_SCALE=0.1)
  endforeach()
endif()

add_subdirectory(simde)
if(TARGET ulna_gpuacc AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(gpu)
endif()

if(NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(fuzz)
endif()
