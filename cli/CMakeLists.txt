find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(CLI_LIBRARIES REQUIRED IMPORTED_TARGET
                  jansson libexif libtiff-4 libwebpdemux libwebp minizip samplerate sndfile)
find_path(STB_FOLDER stb_image.h PATH_SUFFIXES stb REQUIRED)

# All but main, which the fuzz targets also link.
file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/main.c$")
add_library(ulna_commands STATIC ${sources})
target_include_directories(ulna_commands INTERFACE .)
target_include_directories(ulna_commands SYSTEM PRIVATE ${STB_FOLDER})
target_link_libraries(ulna_commands PUBLIC ulna ulna_program JPEG::JPEG PNG::PNG PkgConfig::CLI_LIBRARIES m)

add_executable(ulna_cli main.c)
set_target_properties(ulna_cli PROPERTIES OUTPUT_NAME ulna
                                          RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(ulna_cli PRIVATE ulna_commands)
