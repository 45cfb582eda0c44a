# A project that uses lovely: installed, from the folder LOVELY_SOURCE, or from LOVELY_URL.
cmake_minimum_required(VERSION 3.25)
project(consumer CXX)

if(LOVELY_SOURCE)
  add_subdirectory("${LOVELY_SOURCE}" lovely)
elseif(LOVELY_URL)
  include(FetchContent)
  FetchContent_Declare(lovely GIT_REPOSITORY "${LOVELY_URL}" GIT_TAG main)
  FetchContent_MakeAvailable(lovely)
else()
  find_package(lovely REQUIRED)
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE lovely::lovely)
