# What a wheel carries beside the Python modules. All of it lies in the package's folder.

# A wheel holds no links, so the library has one name.
set_property(TARGET ulna PROPERTY VERSION)
set_property(TARGET ulna PROPERTY SOVERSION)

# The delegate needs the library's internals, and so elsewhere holds a copy of it. Here the library
# holds the delegate, and the file of that name is empty: dlsym also searches what a file links.
target_sources(ulna PRIVATE $<TARGET_OBJECTS:ulna_delegate_objects>)
file(CONFIGURE OUTPUT empty.c CONTENT "")
add_library(ulna_delegate_alias MODULE ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
target_link_options(ulna_delegate_alias PRIVATE LINKER:--no-as-needed)
target_link_libraries(ulna_delegate_alias PRIVATE ulna)
set_target_properties(ulna_delegate_alias PROPERTIES OUTPUT_NAME ulna_delegate)

set(carried ulna_python ulna_delegate_alias)
if(TARGET ulna_gpuacc)
  list(APPEND carried ulna_gpuacc)
endif()
set_target_properties(${carried} PROPERTIES INSTALL_RPATH $ORIGIN)
add_custom_target(ulna_wheel DEPENDS ${carried})
install(TARGETS ulna ${carried} DESTINATION ulna COMPONENT python)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION ulna COMPONENT python)
