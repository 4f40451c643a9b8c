# hold_own_copy(TARGET): links a plug-in with a copy of Ulna's library that only it uses, and leaves
# it beside the library.
function(hold_own_copy name)
  target_link_libraries(${name} PRIVATE ulna_open)
  # Another copy of the library in the process must not take this one's calls. macOS and Windows bind
  # each call to its library anyway.
  if(ULNA_IS_ELF)
    target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL)
  endif()
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                           RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endfunction()

# add_front_end(NAME [FOLDER]): the shared library libNAME for another engine's programs, from a
# folder's sources. It uses a reader's internals, and so holds its own copy of Ulna's library.
function(add_front_end name)
  cmake_path(APPEND CMAKE_CURRENT_SOURCE_DIR ${ARGN} *.c OUTPUT_VARIABLE pattern)
  file(GLOB sources CONFIGURE_DEPENDS ${pattern})
  add_library(${name}_objects OBJECT ${sources})
  target_link_libraries(${name}_objects PRIVATE ulna_internal)

  add_library(${name} SHARED $<TARGET_OBJECTS:${name}_objects>)
  hold_own_copy(${name})
  set_property(GLOBAL APPEND PROPERTY ULNA_FRONT_ENDS ${name})
endfunction()
