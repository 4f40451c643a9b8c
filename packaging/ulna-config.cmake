# For find_package(ulna), which gives the targets ulna::ulna and ulna::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/ulna-targets.cmake)
