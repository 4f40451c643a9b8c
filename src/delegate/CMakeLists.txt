# The delegate uses the TFLite mapping, which is internal, and so holds its own copy of the library.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(ulna_delegate_objects OBJECT ${sources})
target_link_libraries(ulna_delegate_objects PRIVATE ulna_internal)

add_library(ulna_delegate SHARED $<TARGET_OBJECTS:ulna_delegate_objects>)
target_link_libraries(ulna_delegate PRIVATE ulna_open)
# Another copy of the library in the process must not take this one's calls.
target_link_options(ulna_delegate PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(ulna_delegate PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
