# Cross-compiles for Android with the NDK that the environment variable ANDROID_NDK_ROOT names.
set(ANDROID_ABI arm64-v8a CACHE STRING "The ABI, as the NDK names it")
set(ANDROID_PLATFORM android-28 CACHE STRING "The oldest API level to run on")
if(NOT EXISTS "$ENV{ANDROID_NDK_ROOT}/build/cmake/android.toolchain.cmake")
  message(FATAL_ERROR "Set the environment variable ANDROID_NDK_ROOT to the NDK's folder")
endif()
include("$ENV{ANDROID_NDK_ROOT}/build/cmake/android.toolchain.cmake")
