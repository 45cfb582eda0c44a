# A project that uses lovely: installed, or with LOVELY_SOURCE from its source tree.
cmake_minimum_required(VERSION 3.25)
project(consumer CXX)

if(LOVELY_SOURCE)
  add_subdirectory("${LOVELY_SOURCE}" lovely)
else()
  find_package(lovely REQUIRED)
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE lovely::lovely)
