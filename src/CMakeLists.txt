find_package(Threads REQUIRED)
set(system_libraries Threads::Threads m ${CMAKE_DL_LIBS} ${ULNA_ATOMIC_LIBRARY})

# What every part of the library is compiled with. Integer layers give the same bits everywhere only
# if the compiler never fuses a multiply with an add on its own.
add_library(ulna_internal INTERFACE)
target_include_directories(ulna_internal INTERFACE ${PROJECT_SOURCE_DIR}/include .)
target_compile_options(ulna_internal INTERFACE -ffp-contract=off -fno-math-errno)
target_link_libraries(ulna_internal INTERFACE ${system_libraries})

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/src/backends/(cpu_acc/kernels|cpu_acc/gemm/microkernels|gpu_acc)/")
list(FILTER sources EXCLUDE REGEX "/src/(delegate|provider|litert)/[^/]*$")
include(runtime/compile/build_id.cmake)
add_library(ulna_core OBJECT ${sources} ${CMAKE_CURRENT_BINARY_DIR}/build_id.c)
target_link_libraries(ulna_core PRIVATE ulna_internal)
target_compile_definitions(ulna_core PRIVATE ULNA_VERSION="${PROJECT_VERSION}")
set(objects $<TARGET_OBJECTS:ulna_core>)

include(backends/cpu_acc/kernels.cmake)

# For the tests and tools, which use internal names.
add_library(ulna_open STATIC ${objects})
add_library(ulna SHARED ${objects})
# The library's calls of its own public functions are direct, and may be inlined.
target_compile_options(ulna_core PRIVATE -fno-semantic-interposition)
target_link_options(ulna PRIVATE LINKER:-Bsymbolic-functions)

# In the archive that users link, the internal names are local, so that they cannot clash with theirs.
add_custom_command(OUTPUT ulna.o DEPENDS ulna_open VERBATIM
  COMMAND ${CMAKE_LINKER} -r --whole-archive $<TARGET_FILE:ulna_open> -o ulna.o
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden ulna.o)
add_library(ulna_static STATIC ${CMAKE_CURRENT_BINARY_DIR}/ulna.o)

set_target_properties(ulna PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set_target_properties(ulna_static PROPERTIES OUTPUT_NAME ulna LINKER_LANGUAGE C
                                             ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
foreach(library ulna ulna_static ulna_open)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE ${system_libraries})
endforeach()
