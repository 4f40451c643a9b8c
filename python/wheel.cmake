# What a wheel carries beside the Python modules. All of it lies in the package's folder.

# A wheel holds no links, so the library has one name.
set_property(TARGET ulna PROPERTY VERSION)
set_property(TARGET ulna PROPERTY SOVERSION)

set(carried ulna_python)
if(TARGET ulna_gpuacc)
  list(APPEND carried ulna_gpuacc)
endif()
set_target_properties(${carried} PROPERTIES INSTALL_RPATH $ORIGIN)
add_custom_target(ulna_wheel DEPENDS ${carried})
install(TARGETS ulna ${carried} DESTINATION ulna COMPONENT python)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION ulna COMPONENT python)
