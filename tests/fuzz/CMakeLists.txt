# The fuzz targets: with libFuzzer under the `fuzz` preset, and else with replay.c.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(fuzz_models STATIC exercise.c mutate.c)
target_link_libraries(fuzz_models PUBLIC ulna_open ulna_internal)

foreach(tool compile_seeds starve)
  add_executable(${tool} ${tool}.c)
  target_link_libraries(${tool} PRIVATE fuzz_models)
endforeach()

add_custom_target(fuzzers DEPENDS compile_seeds)
function(fuzz_target format)
  cmake_parse_arguments(PARSE_ARGV 1 the "" "" "SOURCES;LIBRARIES")
  add_executable(fuzz_${format} ${the_SOURCES})
  target_link_libraries(fuzz_${format} PRIVATE ${the_LIBRARIES})
  add_dependencies(fuzzers fuzz_${format})
  if(ULNA_SANITIZE MATCHES fuzzer)
    target_link_options(fuzz_${format} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(fuzz_${format} PRIVATE replay.c)
  endif()
endfunction()

fuzz_target(tflite SOURCES tflite.c in_place.c LIBRARIES fuzz_models)
fuzz_target(ulna SOURCES ulna.c in_place.c LIBRARIES fuzz_models)
fuzz_target(onnx SOURCES onnx.c LIBRARIES fuzz_models)
if(ULNA_CLI)
  set(cli ${PROJECT_SOURCE_DIR}/cli)
  fuzz_target(npy SOURCES npy.c ${cli}/npy.c ${cli}/values.c ${cli}/common.c ${cli}/files.c
                          ${cli}/text.c LIBRARIES ulna m)
  target_include_directories(fuzz_npy PRIVATE ${cli})
endif()
