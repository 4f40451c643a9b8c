# Cross-compiles for 64-bit Windows with Debian's mingw-w64. Tests run under Wine.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(CMAKE_C_COMPILER x86_64-w64-mingw32-gcc-win32)
set(CMAKE_RC_COMPILER x86_64-w64-mingw32-windres)
# Debian 12's compiler links the old msvcrt.dll unless it is told otherwise.
set(CMAKE_C_FLAGS_INIT -specs=${CMAKE_CURRENT_LIST_DIR}/mingw-w64-ucrt.specs)
set(CMAKE_CROSSCOMPILING_EMULATOR wine)

# Libraries and headers come only from the folders that CMAKE_FIND_ROOT_PATH names.
list(APPEND CMAKE_FIND_ROOT_PATH /usr/x86_64-w64-mingw32)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
