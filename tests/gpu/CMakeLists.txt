# GpuAcc's own tests, and CpuAcc's differential tests again on GpuAcc. All are labelled "gpu". They
# share one cache of programs, and take more settings from the environment variable ULNA_TEST_GPU.

cmake_minimum_required(VERSION 3.22)
find_package(OpenCL REQUIRED)
file(GLOB programs CONFIGURE_DEPENDS test_*.c)
foreach(source ${programs})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_include_directories(${name} PRIVATE ../c ${OpenCL_INCLUDE_DIRS})
  target_link_libraries(${name} PRIVATE test_support)
  add_dependencies(${name} ulna_gpuacc)
endforeach()
# These stand in for some of the driver's calls.
foreach(name test_buffers test_driver)
  target_link_libraries(${name} PRIVATE -Wl,--no-as-needed OpenCL::OpenCL)
  target_link_options(${name} PRIVATE LINKER:--export-dynamic-symbol=cl*)
endforeach()
add_library(recording_driver MODULE recording_driver.c)
target_link_libraries(recording_driver PRIVATE ulna_open ulna_internal -Wl,--no-as-needed OpenCL::OpenCL)

foreach(name driver buffers kernels decoders elementwise indexing movement products reduction)
  add_test(NAME gpu_${name} COMMAND test_${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(gpu_${name} PROPERTIES LABELS gpu
    FAIL_REGULAR_EXPRESSION "\tKernel: run" # how each of Oclgrind's reports goes on
    ENVIRONMENT_MODIFICATION
    "ULNA_TEST_GPU=string_prepend:GpuAcc.cache=${CMAKE_CURRENT_BINARY_DIR}/cache ")
endforeach()
