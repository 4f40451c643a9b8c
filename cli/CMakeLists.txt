# pip builds the Python package without the command line where its libraries are missing.
if(NOT SKBUILD)
  set(required REQUIRED)
endif()
find_package(PkgConfig ${required})
if(PKG_CONFIG_FOUND)
  pkg_check_modules(CLI_LIBRARIES ${required} IMPORTED_TARGET jansson libexif libjpeg libpng libtiff-4
                    libwebpdemux libwebp minizip samplerate sndfile)
endif()
find_path(STB_FOLDER stb_image.h PATH_SUFFIXES stb ${required})
if(NOT CLI_LIBRARIES_FOUND OR NOT STB_FOLDER)
  message(WARNING "The ulna command is left out, since libraries that it needs are missing.")
  return()
endif()

# All but main, which the fuzz targets also link.
file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/main.c$")
add_library(ulna_commands STATIC ${sources})
target_include_directories(ulna_commands INTERFACE .)
target_include_directories(ulna_commands SYSTEM PRIVATE ${STB_FOLDER})
target_link_libraries(ulna_commands PUBLIC ulna ulna_program PkgConfig::CLI_LIBRARIES m)

add_executable(ulna_cli main.c)
set_target_properties(ulna_cli PROPERTIES OUTPUT_NAME ulna
                                          RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(ulna_cli PRIVATE ulna_commands)
