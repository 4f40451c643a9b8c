# Cross-compiles with the clang and the system libraries in the ziglang wheel. ULNA_ZIG_TARGET is
# aarch64-macos, x86_64-macos, aarch64-windows-gnu or x86_64-windows-gnu, and ULNA_ZIG_PYTHON is a
# Python that has the wheel.
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ULNA_ZIG_TARGET ULNA_ZIG_PYTHON)
string(REGEX MATCH "^[^-]+" CMAKE_SYSTEM_PROCESSOR ${ULNA_ZIG_TARGET})
if(ULNA_ZIG_TARGET MATCHES macos)
  set(CMAKE_SYSTEM_NAME Darwin)
else()
  set(CMAKE_SYSTEM_NAME Windows)
  set(CMAKE_RC_COMPILER /usr/bin/false CACHE FILEPATH "Needed only for programs")
endif()

execute_process(COMMAND ${ULNA_ZIG_PYTHON} -c "import ziglang; print(*ziglang.__path__, end='/zig')"
                OUTPUT_VARIABLE zig COMMAND_ERROR_IS_FATAL ANY)
set(target "-target ${ULNA_ZIG_TARGET}")
foreach(tool cc ar ranlib)
  configure_file(${CMAKE_CURRENT_LIST_DIR}/zig-tool.in ${CMAKE_BINARY_DIR}/zig-${tool} @ONLY)
  unset(target) # which only the compiler takes
endforeach()
set(CMAKE_C_COMPILER ${CMAKE_BINARY_DIR}/zig-cc CACHE FILEPATH "")
set(CMAKE_AR ${CMAKE_BINARY_DIR}/zig-ar CACHE FILEPATH "")
set(CMAKE_RANLIB ${CMAKE_BINARY_DIR}/zig-ranlib CACHE FILEPATH "")
set(CMAKE_INSTALL_NAME_TOOL false CACHE FILEPATH "Needed only for installing")

set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
