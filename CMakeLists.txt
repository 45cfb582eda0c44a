cmake_minimum_required(VERSION 3.25)

file(STRINGS include/lovely/version.hpp lovely_version REGEX "^#define LOVELY_VERSION_[A-Z]+ [0-9]")
list(TRANSFORM lovely_version REPLACE ".* " "")
list(JOIN lovely_version "." lovely_version)
project(lovely VERSION ${lovely_version}
  DESCRIPTION "One-line summaries of LibTorch tensors" LANGUAGES CXX)

option(LOVELY_BUILD_TESTS "Build the tests and the benchmark" ${PROJECT_IS_TOP_LEVEL})
option(LOVELY_INTEGRATION_TESTS "Also test consumer projects, lone headers, modes and the manual" ON)
option(LOVELY_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(LOVELY_INSTALL_LOAD_DEPS "In lovely's own build, install what lovely::load needs" ON)
option(LOVELY_PACKAGE_ONLY "Prepare only the package, which needs no dependency" OFF)

include(cmake/lovelyTargets.cmake)

# Only lovely's own build may install anything. A consumer brings its LibTorch and fmt.
if(PROJECT_IS_TOP_LEVEL)
  include(cmake/Install.cmake)
  if(LOVELY_PACKAGE_ONLY)
    return()
  endif()
  find_program(LOVELY_CCACHE ccache DOC "Makes a second build quick")
  if(LOVELY_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER "${LOVELY_CCACHE}")
  endif()
  include(cmake/Provision.cmake)
endif()
lovely_find_dependencies(REQUIRED)
lovely_add_targets("${PROJECT_SOURCE_DIR}/include")

if(LOVELY_BUILD_TESTS OR LOVELY_BUILD_EXAMPLES)
  include(cmake/Development.cmake)
  enable_testing()
endif()
# The tests come first, so that the precompiled header is theirs with or without the examples.
if(LOVELY_BUILD_TESTS)
  add_subdirectory(tests)
endif()
if(LOVELY_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
