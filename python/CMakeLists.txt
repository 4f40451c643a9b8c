find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

# The package is assembled here, so that PYTHONPATH=build/python imports it without installing.
set(package ${PROJECT_BINARY_DIR}/python/ulna)
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/ulna
     ulna/*.py ulna/*.pyi ulna/py.typed)
foreach(module ${modules})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/ulna/${module} ${package}/${module} SYMBOLIC)
endforeach()

file(GLOB sources CONFIGURE_DEPENDS extension/*.c)
Python_add_library(ulna_python MODULE ${sources})
target_compile_definitions(ulna_python PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(ulna_python PRIVATE ulna)
set_target_properties(ulna_python PROPERTIES OUTPUT_NAME _core SUFFIX .abi3.so
                                             LIBRARY_OUTPUT_DIRECTORY ${package}
                                             BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH $ORIGIN)

if(SKBUILD)
  # A wheel holds no links, so the library has one name there.
  set_property(TARGET ulna PROPERTY VERSION)
  set_property(TARGET ulna PROPERTY SOVERSION)
  install(TARGETS ulna_python ulna DESTINATION ulna COMPONENT python)
endif()
