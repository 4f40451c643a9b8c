# What a wheel carries beside the Python modules. All of it lies in the package's folder.

# A wheel holds no links, so the library has one name.
set_property(TARGET ulna PROPERTY VERSION)
set_property(TARGET ulna PROPERTY SOVERSION)

# A front end elsewhere holds a copy of the library. Here the library holds the front ends, and the
# files with their names are empty: dlsym also searches what a file links.
file(CONFIGURE OUTPUT empty.c CONTENT "")
# The one for LiteRT's C API stays whole, since programs link it, and its names would clash with
# LiteRT's in a program that links both.
set(carried ulna_python ulna_tflite_c)
list(REMOVE_ITEM front_ends ulna_tflite_c)
foreach(name ${front_ends})
  target_sources(ulna PRIVATE $<TARGET_OBJECTS:${name}_objects>)
  add_library(${name}_alias MODULE ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
  target_link_options(${name}_alias PRIVATE LINKER:--no-as-needed)
  target_link_libraries(${name}_alias PRIVATE ulna)
  set_target_properties(${name}_alias PROPERTIES OUTPUT_NAME ${name})
  list(APPEND carried ${name}_alias)
endforeach()
if(TARGET ulna_gpuacc)
  list(APPEND carried ulna_gpuacc)
endif()
set_target_properties(${carried} PROPERTIES INSTALL_RPATH $ORIGIN)
add_custom_target(ulna_wheel DEPENDS ${carried})
install(TARGETS ulna ${carried} DESTINATION ulna COMPONENT python)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION ulna COMPONENT python)
