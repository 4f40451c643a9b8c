# For find_package(ulna), which gives the targets ulna::ulna and ulna::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
# Found through the link from /lib to /usr/lib, the targets would look for headers in /include.
get_filename_component(ulna_targets ${CMAKE_CURRENT_LIST_DIR}/ulna-targets.cmake REALPATH)
include(${ulna_targets})
unset(ulna_targets)
