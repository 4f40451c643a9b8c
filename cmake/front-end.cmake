# add_front_end(NAME [FOLDER]): the shared library libNAME.so for another engine's programs, from a
# folder's sources. It uses a reader's internals, and so holds its own copy of Ulna's library.
function(add_front_end name)
  cmake_path(APPEND CMAKE_CURRENT_SOURCE_DIR ${ARGN} *.c OUTPUT_VARIABLE pattern)
  file(GLOB sources CONFIGURE_DEPENDS ${pattern})
  add_library(${name}_objects OBJECT ${sources})
  target_link_libraries(${name}_objects PRIVATE ulna_internal)

  add_library(${name} SHARED $<TARGET_OBJECTS:${name}_objects>)
  target_link_libraries(${name} PRIVATE ulna_open)
  # Another copy of the library in the process must not take this one's calls.
  target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  set_property(GLOBAL APPEND PROPERTY ULNA_FRONT_ENDS ${name})
endfunction()
