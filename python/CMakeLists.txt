# The extension, and the package around it: in the build folder, as installed, or as a wheel.
set(components Development.Module)
if(NOT CMAKE_CROSSCOMPILING)
  list(APPEND components Interpreter)
endif()
find_package(Python 3.11 REQUIRED COMPONENTS ${components} ${SKBUILD_SABI_COMPONENT})

# One build serves every Python from 3.11, but a free-threaded one has no stable ABI.
set(package ${PROJECT_BINARY_DIR}/python/ulna)
file(GLOB sources CONFIGURE_DEPENDS extension/*.c)
if(Python_SOABI MATCHES "[0-9]t(-|$)")
  Python_add_library(ulna_python MODULE WITH_SOABI ${sources})
  target_compile_definitions(ulna_python PRIVATE Py_GIL_DISABLED=1) # which Windows's headers lack
elseif(WIN32)
  Python_add_library(ulna_python MODULE USE_SABI 3.11 ${sources})
else()
  Python_add_library(ulna_python MODULE ${sources})
  target_compile_definitions(ulna_python PRIVATE Py_LIMITED_API=0x030B0000)
  set_target_properties(ulna_python PROPERTIES SUFFIX .abi3.so)
endif()
target_link_libraries(ulna_python PRIVATE ulna ulna_program)
set_target_properties(ulna_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})

if(SKBUILD)
  include(wheel.cmake)
  return()
endif()

# Elsewhere the package holds links to the libraries and the headers.
function(link_package folder libraries headers)
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${headers} ${folder}/include SYMBOLIC)
  foreach(target ulna ${front_ends})
    set(name lib${target}${CMAKE_SHARED_LIBRARY_SUFFIX})
    file(CREATE_LINK ${libraries}/${name} ${folder}/${name} SYMBOLIC)
  endforeach()
endfunction()

# PYTHONPATH=build/python imports it uninstalled.
link_package(${package} ../.. ${PROJECT_SOURCE_DIR}/include)
file(GLOB modules CONFIGURE_DEPENDS ulna/*.py ulna/*.pyi ulna/py.typed ulna/onnxruntime)
foreach(module ${modules})
  cmake_path(GET module FILENAME name)
  file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
endforeach()

# Under /usr, this is where Debian's Python looks.
include(GNUInstallDirs)
set(installed lib/python3/dist-packages/ulna)
file(RELATIVE_PATH libraries ${CMAKE_INSTALL_PREFIX}/${installed} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH headers ${CMAKE_INSTALL_PREFIX}/${installed} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
link_package(${CMAKE_CURRENT_BINARY_DIR}/installed ${libraries} ${headers})
set_target_properties(ulna_python PROPERTIES BUILD_WITH_INSTALL_RPATH ON
                      INSTALL_RPATH "${ULNA_ORIGIN}/../..;${ULNA_ORIGIN}/${libraries}")
install(TARGETS ulna_python DESTINATION ${installed})
install(DIRECTORY ulna/ ${CMAKE_CURRENT_BINARY_DIR}/installed/ DESTINATION ${installed}
        PATTERN __pycache__ EXCLUDE)
