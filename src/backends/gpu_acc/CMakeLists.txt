# GpuAcc is a plug-in, which loads OpenCL while running. It takes the layers' definitions from the
# library's archive, and keeps them to itself.
find_path(OpenCL_INCLUDE_DIR CL/cl.h)
if(NOT OpenCL_INCLUDE_DIR)
  message(WARNING "GpuAcc is left out, since CL/cl.h is missing. Install OpenCL's headers (Debian's "
                  "opencl-c-headers), or set ULNA_GPU=OFF.")
  return()
endif()
file(GLOB sources CONFIGURE_DEPENDS *.c)
file(GLOB kernels CONFIGURE_DEPENDS kernels/*)
add_library(ulna_gpuacc MODULE ${sources})
set_source_files_properties(sources.c PROPERTIES OBJECT_DEPENDS "${kernels}"
  COMPILE_DEFINITIONS KERNEL_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/kernels")
target_compile_definitions(ulna_gpuacc PRIVATE CL_TARGET_OPENCL_VERSION=120)
target_include_directories(ulna_gpuacc SYSTEM PRIVATE ${OpenCL_INCLUDE_DIR})
target_link_libraries(ulna_gpuacc PRIVATE ulna_open ulna_internal)
target_link_options(ulna_gpuacc PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(ulna_gpuacc PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
