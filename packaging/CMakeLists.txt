# What `cmake --install` and the Debian package hold. The wheel has its own rules, in python/.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# All that is installed, without the tests.
add_custom_target(ulna_products)
set(libraries ulna)
if(TARGET ulna_static)
  list(APPEND libraries ulna_static)
endif()
add_dependencies(ulna_products ${libraries} ${front_ends})

# ---- Libraries and headers ----

install(TARGETS ${libraries} EXPORT ulna-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(front_ends)
  install(TARGETS ${front_ends})
endif()
set(shared_folder ${CMAKE_INSTALL_LIBDIR})
if(WIN32)
  set(shared_folder ${CMAKE_INSTALL_BINDIR})
  install(FILES ${PROJECT_BINARY_DIR}/libulna.def TYPE LIB)
endif()
if(TARGET ulna_gpuacc) # the library looks for it beside itself
  add_dependencies(ulna_products ulna_gpuacc)
  install(TARGETS ulna_gpuacc LIBRARY DESTINATION ${shared_folder})
endif()
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ulna TYPE INCLUDE)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ TYPE DOC)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC RENAME copyright)

# ---- For find_package and pkg-config. Both work wherever the tree is moved. ----

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/ulna)
write_basic_package_version_file(ulna-config-version.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT ulna-targets NAMESPACE ulna:: DESTINATION ${cmake_folder})
install(FILES ulna-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/ulna-config-version.cmake
        DESTINATION ${cmake_folder})

file(RELATIVE_PATH headers_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(TRANSFORM ULNA_ATOMIC_LIBRARY PREPEND -l OUTPUT_VARIABLE atomic_flag)
configure_file(ulna.pc.in ulna.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ulna.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# ---- The command line ----

if(ULNA_CLI)
  file(RELATIVE_PATH libraries_from_cli ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  # One path serves both trees. To rewrite it on installing, CMake would pad it with empty entries,
  # and the loader would then take libraries from the working directory.
  set_target_properties(ulna_cli PROPERTIES BUILD_WITH_INSTALL_RPATH ON
                        INSTALL_RPATH "${ULNA_ORIGIN};${ULNA_ORIGIN}/${libraries_from_cli}")
  add_dependencies(ulna_products ulna_cli)
  install(TARGETS ulna_cli)
  install(FILES ulna.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
          RENAME ulna)
  if(NOT WIN32 AND (CMAKE_CROSSCOMPILING_EMULATOR OR NOT CMAKE_CROSSCOMPILING))
    set(script ${CMAKE_CURRENT_SOURCE_DIR}/man-page)
    add_custom_command(OUTPUT ulna.1.gz DEPENDS ulna_cli ${script} VERBATIM
      COMMAND ${script} ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:ulna_cli> > ulna.1
      COMMAND gzip -9nf ulna.1)
    add_custom_target(ulna_man_page ALL DEPENDS ulna.1.gz)
    add_dependencies(ulna_products ulna_man_page)
    install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ulna.1.gz DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  endif()
endif()

if(ULNA_PYTHON) # python/CMakeLists.txt installs it
  add_dependencies(ulna_products ulna_python)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS python3-numpy)
  set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/prerm)
endif()

# ---- The Debian package ----

set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The Ulna authors")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "Runs TFLite and ONNX models on CPUs and OpenCL GPUs. This package has the libraries
and headers, the command line, the Python package, the LiteRT delegate,
the provider for ONNX Runtime and a stand-in for LiteRT's C library.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
if(CMAKE_CROSSCOMPILING AND EXISTS "${CMAKE_SYSROOT}/shlibs")
  set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_SOURCE_DIR}/cross-depends.cmake)
  set(CPACK_READELF_EXECUTABLE ${CMAKE_READELF})
  set(CPACK_ULNA_SYSROOT ${CMAKE_SYSROOT})
  set(CPACK_ULNA_PROGRAMS ${PROJECT_BINARY_DIR}/libulna.so)
  if(ULNA_CLI)
    list(APPEND CPACK_ULNA_PROGRAMS ${PROJECT_BINARY_DIR}/ulna)
  endif()
else()
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
endif()
set(CPACK_OUTPUT_CONFIG_FILE ${PROJECT_BINARY_DIR}/CPackConfig.cmake)
include(CPack)
