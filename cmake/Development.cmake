# Settings shared by the tests and the examples.
include("${CMAKE_CURRENT_LIST_DIR}/Dependencies.cmake")
lovely_setting(LOVELY_WARNINGS_AS_ERRORS OFF)

add_library(lovely_warnings INTERFACE)
target_compile_options(lovely_warnings INTERFACE -Wall -Wextra -Wpedantic -Wconversion -Wshadow
  $<$<BOOL:${LOVELY_WARNINGS_AS_ERRORS}>:-Werror>)
target_link_libraries(lovely_compiled PRIVATE lovely_warnings)

# Gives the targets one shared precompiled torch/torch.h, which takes g++ a minute to make. They
# must add no flag that changes a predefined macro, such as -O.
function(lovely_precompile_torch)
  find_package(Threads REQUIRED)
  if(NOT TARGET torch_header)
    set(source "${PROJECT_BINARY_DIR}/torch_header.cpp")
    file(CONFIGURE OUTPUT "${source}" CONTENT "")
    add_library(torch_header OBJECT EXCLUDE_FROM_ALL "${source}")
    target_link_libraries(torch_header PRIVATE lovely::lovely lovely_warnings Threads::Threads)
    target_precompile_headers(torch_header PRIVATE <torch/torch.h>)
  endif()
  foreach(target IN LISTS ARGN)
    target_link_libraries(${target} PRIVATE Threads::Threads)
    target_precompile_headers(${target} REUSE_FROM torch_header)
  endforeach()
endfunction()
