# One cmocka program for each c/test_*.c. They may use the library's internal headers.
find_library(CMOCKA_LIBRARY cmocka REQUIRED)
find_path(CMOCKA_INCLUDE_DIR cmocka.h REQUIRED)

add_library(test_settings INTERFACE)
target_link_libraries(test_settings INTERFACE ulna_internal ${CMOCKA_LIBRARY})
target_compile_definitions(test_settings INTERFACE BUILD_FOLDER="${PROJECT_BINARY_DIR}")
target_include_directories(test_settings SYSTEM INTERFACE ${CMOCKA_INCLUDE_DIR})

add_library(test_support STATIC c/support.c c/system.c c/gpu_gaps.c c/main.c)
target_link_libraries(test_support PUBLIC ulna_open test_settings)

file(GLOB programs CONFIGURE_DEPENDS c/test_*.c)
if(NOT ULNA_IS_ELF) # These need Android's loader and Linux's seccomp.
  list(FILTER programs EXCLUDE REGEX "test_(apk|steady)")
endif()
foreach(source ${programs})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()
if(TARGET test_steady)
  target_link_options(test_steady PRIVATE LINKER:--wrap=malloc,--wrap=pthread_mutex_lock)
endif()
target_link_libraries(test_system PRIVATE ulna_program)
add_dependencies(test_plugin ulna_clamp)
target_link_libraries(test_delegate PRIVATE ulna_delegate)

# The tests of products once more, with AMX emulated.
if(ULNA_ARCH STREQUAL "x86_64" AND ULNA_IS_ELF)
  foreach(name test_microkernels test_products test_scaled)
    add_executable(amx_${name} $<TARGET_OBJECTS:${name}> c/amx_emulator.c)
    target_link_libraries(amx_${name} PRIVATE test_support)
    target_link_options(amx_${name} PRIVATE LINKER:--wrap=find_features,--wrap=pthread_sigmask)
    add_test(NAME amx_${name} COMMAND amx_${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(amx_${name} PROPERTIES ENVIRONMENT ULNA_TEST_SCALE=0.1)
  endforeach()
endif()

# The library's objects without each reader in turn, as ULNA_TFLITE=OFF and ULNA_ONNX=OFF build it.
foreach(left_out tflite onnx)
  set(name without_${left_out})
  add_executable(${name} c/one_reader.c $<TARGET_OBJECTS:test_support>
    ${PROJECT_SOURCE_DIR}/src/formats/formats.c
    "$<FILTER:$<TARGET_GENEX_EVAL:ulna_open,$<TARGET_PROPERTY:ulna_open,SOURCES>>,EXCLUDE,formats/(${left_out}/|formats.c)>")
  target_link_libraries(${name} PRIVATE test_settings)
  target_compile_definitions(${name} PRIVATE ULNA_READS_TFLITE=$<STREQUAL:${left_out},onnx>
                                             ULNA_READS_ONNX=$<STREQUAL:${left_out},tflite>)
  add_dependencies(${name} test_support)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

add_subdirectory(simde)
if(ULNA_IS_ELF AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(fuzz)
  if(TARGET ulna_gpuacc)
    add_subdirectory(gpu)
  endif()
endif()
