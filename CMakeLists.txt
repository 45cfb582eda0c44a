cmake_minimum_required(VERSION 3.25)
project(lovely VERSION 0.1.0 DESCRIPTION "One-line summaries of LibTorch tensors" LANGUAGES CXX)

option(LOVELY_BUILD_TESTS "Build the tests and the benchmark" ${PROJECT_IS_TOP_LEVEL})
option(LOVELY_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})

# Only lovely's own build may install anything. A consumer brings its LibTorch and fmt.
if(PROJECT_IS_TOP_LEVEL)
  include(cmake/Provision.cmake)
endif()
include(cmake/lovelyTargets.cmake)
lovely_find_dependencies(REQUIRED)
lovely_add_targets("${PROJECT_SOURCE_DIR}/include")

if(LOVELY_BUILD_TESTS OR LOVELY_BUILD_EXAMPLES)
  include(cmake/Development.cmake)
  enable_testing()
endif()
if(LOVELY_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(LOVELY_BUILD_TESTS)
  add_subdirectory(tests)
endif()

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/Install.cmake)
endif()
