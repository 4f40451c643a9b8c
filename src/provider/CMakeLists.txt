find_path(ULNA_ONNXRUNTIME_HEADERS onnxruntime_ep_c_api.h PATH_SUFFIXES onnxruntime/core/session NO_CMAKE_SYSTEM_PATH
          NO_SYSTEM_ENVIRONMENT_PATH DOC "ONNX Runtime's C headers, from 1.24 on; by default micromamba fetches them")
set(headers ${ULNA_ONNXRUNTIME_HEADERS})
if(NOT headers)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/onnxruntime-headers OUTPUT_VARIABLE headers
                  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT headers)
  message(NOTICE "The ONNX Runtime provider is left out. It needs micromamba or ULNA_ONNXRUNTIME_HEADERS.")
  return()
endif()

add_front_end(ulna_onnxruntime)
target_include_directories(ulna_onnxruntime_objects SYSTEM PRIVATE ${headers})
