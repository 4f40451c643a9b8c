find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

set(package ${PROJECT_BINARY_DIR}/python/ulna)
file(GLOB sources CONFIGURE_DEPENDS extension/*.c)
Python_add_library(ulna_python MODULE ${sources})
target_compile_definitions(ulna_python PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(ulna_python PRIVATE ulna ulna_program)
set_target_properties(ulna_python PROPERTIES OUTPUT_NAME _core SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY ${package} BUILD_RPATH_USE_ORIGIN ON)

if(SKBUILD)
  include(wheel.cmake)
  return()
endif()

# Links make up the rest of the package, so that PYTHONPATH=build/python imports it uninstalled.
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS ulna/*.py ulna/*.pyi ulna/py.typed ulna/onnxruntime)
set(libraries ulna ${front_ends})
list(TRANSFORM libraries REPLACE ".+" "../../lib\\0.so")
foreach(target ${modules} ${PROJECT_SOURCE_DIR}/include ${libraries})
  cmake_path(GET target FILENAME name)
  file(CREATE_LINK ${target} ${package}/${name} SYMBOLIC)
endforeach()
