# What a wheel carries beside the Python modules. All but the launcher lies in the package's folder.

# A wheel holds no links, so the library has one name.
set_property(TARGET ulna PROPERTY VERSION)
set_property(TARGET ulna PROPERTY SOVERSION)

# A front end elsewhere holds a copy of the library. Here the library holds the front ends, and the
# files with their names are empty: dlsym also searches what a file links, though Windows does not.
# The one for LiteRT's C API stays whole, since programs link it, and its names would clash with
# LiteRT's in a program that links both.
file(CONFIGURE OUTPUT empty.c CONTENT "")
set(carried ulna ulna_python)
foreach(name ${front_ends})
  if(WIN32 OR name STREQUAL "ulna_tflite_c")
    list(APPEND carried ${name})
    continue()
  endif()
  target_sources(ulna PRIVATE $<TARGET_OBJECTS:${name}_objects>)
  add_library(${name}_alias MODULE ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
  target_link_options(${name}_alias PRIVATE $<$<BOOL:${ULNA_IS_ELF}>:LINKER:--no-as-needed>)
  target_link_libraries(${name}_alias PRIVATE ulna)
  set_target_properties(${name}_alias PROPERTIES OUTPUT_NAME ${name})
  list(APPEND carried ${name}_alias)
endforeach()
foreach(optional ulna_gpuacc ulna_cli)
  if(TARGET ${optional})
    list(APPEND carried ${optional})
  endif()
endforeach()
set_target_properties(${carried} PROPERTIES INSTALL_RPATH "${ULNA_ORIGIN}")
add_custom_target(ulna_wheel DEPENDS ${carried})
install(TARGETS ${carried} LIBRARY DESTINATION ulna COMPONENT python
                           RUNTIME DESTINATION ulna COMPONENT python)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION ulna COMPONENT python)
install(FILES ulna_launcher.py DESTINATION . COMPONENT python)
if(WIN32)
  install(FILES ${PROJECT_BINARY_DIR}/libulna.def DESTINATION ulna COMPONENT python)
endif()
