# GpuAcc is a plug-in, which loads OpenCL while running. It takes the layers' definitions from the
# library's archive, and keeps them to itself.
find_path(OpenCL_INCLUDE_DIR CL/cl.h)
if(NOT OpenCL_INCLUDE_DIR)
  message(WARNING "GpuAcc is left out, since CL/cl.h is missing. Install OpenCL's headers (Debian's "
                  "opencl-c-headers), or set ULNA_GPU=OFF.")
  return()
endif()

# The kernels' sources become C strings, each named after its file.
file(GLOB kernels CONFIGURE_DEPENDS kernels/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernels})
foreach(kernel ${kernels})
  cmake_path(GET kernel STEM name)
  file(READ ${kernel} digits HEX)
  string(REGEX REPLACE ".." "\\\\x\\0" escaped ${digits})
  string(APPEND strings "static const char ${name}_source[] = \"${escaped}\";\n")
endforeach()
file(CONFIGURE OUTPUT kernel_sources.def CONTENT "@strings@" @ONLY)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(ulna_gpuacc MODULE ${sources})
target_compile_definitions(ulna_gpuacc PRIVATE CL_TARGET_OPENCL_VERSION=120)
target_include_directories(ulna_gpuacc SYSTEM PRIVATE ${OpenCL_INCLUDE_DIR} ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(ulna_gpuacc PRIVATE ulna_internal)
hold_own_copy(ulna_gpuacc)
