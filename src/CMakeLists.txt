if(WIN32)
  set(system_libraries advapi32)
else()
  find_package(Threads REQUIRED)
  set(system_libraries Threads::Threads m ${CMAKE_DL_LIBS} ${ULNA_ATOMIC_LIBRARY})
endif()

# What every part of the library is compiled with. Integer layers give the same bits everywhere only
# if the compiler never fuses a multiply with an add on its own.
add_library(ulna_internal INTERFACE)
target_include_directories(ulna_internal INTERFACE ${PROJECT_SOURCE_DIR}/include .)
target_compile_options(ulna_internal INTERFACE -ffp-contract=off -fno-math-errno)
target_link_libraries(ulna_internal INTERFACE ${system_libraries})

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c)
set(other_systems linux macos posix windows)
list(REMOVE_ITEM other_systems ${ULNA_SYSTEMS})
list(JOIN other_systems | other_systems)
list(FILTER sources EXCLUDE REGEX "^base/os/(${other_systems})/")

# Clocks, paths and program.h, for the command line and the Python extension.
set(program_sources ${sources})
list(FILTER program_sources INCLUDE REGEX "^base/os/(.*/)?(clock|path|program|win32)\\.c$")
add_library(ulna_program STATIC ${program_sources})
target_include_directories(ulna_program PUBLIC .)
target_link_libraries(ulna_program PRIVATE ${system_libraries})
if(WIN32)
  set(manifest ${CMAKE_CURRENT_SOURCE_DIR}/base/os/windows/program.rc)
  target_sources(ulna_program INTERFACE $<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:${manifest}>)
endif()

list(FILTER sources EXCLUDE REGEX "^base/os/.*/program\\.c$")
list(FILTER sources EXCLUDE REGEX "^backends/(cpu_acc/kernels|cpu_acc/gemm/microkernels|gpu_acc)/")
list(FILTER sources EXCLUDE REGEX "^(delegate|provider|litert)/")
if(NOT ULNA_TFLITE)
  list(FILTER sources EXCLUDE REGEX "^formats/tflite/")
endif()
if(NOT ULNA_ONNX)
  list(FILTER sources EXCLUDE REGEX "^formats/onnx/")
endif()
set_source_files_properties(formats/formats.c PROPERTIES COMPILE_DEFINITIONS
  "ULNA_READS_TFLITE=$<BOOL:${ULNA_TFLITE}>;ULNA_READS_ONNX=$<BOOL:${ULNA_ONNX}>")

include(runtime/compile/build_id.cmake)
add_library(ulna_core OBJECT ${sources} ${CMAKE_CURRENT_BINARY_DIR}/build_id.c)
target_link_libraries(ulna_core PRIVATE ulna_internal)
target_compile_definitions(ulna_core PRIVATE ULNA_VERSION="${PROJECT_VERSION}")
set(objects $<TARGET_OBJECTS:ulna_core>)

include(backends/cpu_acc/kernels.cmake)

# For the tests and tools, which use internal names.
add_library(ulna_open STATIC ${objects})
add_library(ulna SHARED ${objects})
set_target_properties(ulna PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(libraries ulna ulna_open)

if(ULNA_IS_ELF)
  # The library's calls of its own public functions are direct, and may be inlined.
  target_compile_options(ulna_core PRIVATE -fno-semantic-interposition)
  target_link_options(ulna PRIVATE LINKER:-Bsymbolic-functions)

  # In the archive that users link, the internal names are local, so that they cannot clash with
  # theirs.
  add_custom_command(OUTPUT ulna.o DEPENDS ulna_open VERBATIM
    COMMAND ${CMAKE_LINKER} -r --whole-archive $<TARGET_FILE:ulna_open> -o ulna.o
    COMMAND ${CMAKE_OBJCOPY} --localize-hidden ulna.o)
  add_library(ulna_static STATIC ${CMAKE_CURRENT_BINARY_DIR}/ulna.o)
  set_target_properties(ulna_static PROPERTIES OUTPUT_NAME ulna LINKER_LANGUAGE C EXPORT_NAME static
                                               ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  list(APPEND libraries ulna_static)
elseif(WIN32)
  # The DLL exports what the public headers declare. MSVC's users make an import library from the list.
  file(GLOB headers ${PROJECT_SOURCE_DIR}/include/ulna/*.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
  foreach(header ${headers})
    file(READ ${header} text)
    string(REGEX MATCHALL "\nULNA_API[^;(]+" declarations "${text}")
    list(TRANSFORM declarations REPLACE "^.*[ *\n]" "")
    list(APPEND exports ${declarations})
  endforeach()
  list(JOIN exports "\n" exports)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/libulna.def
       CONTENT "LIBRARY libulna.dll\nEXPORTS\n${exports}\n")
  target_sources(ulna PRIVATE ${PROJECT_BINARY_DIR}/libulna.def)
endif()

foreach(library ${libraries})
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE ${system_libraries})
endforeach()
