# Settings shared by the tests, the examples and the command.
include("${CMAKE_CURRENT_LIST_DIR}/Dependencies.cmake")
lovely_setting(LOVELY_WARNINGS_AS_ERRORS OFF)
lovely_setting(LOVELY_REQUIRE_TOOLS OFF)

add_library(lovely_warnings INTERFACE)
target_compile_options(lovely_warnings INTERFACE -Wall -Wextra -Wpedantic -Wconversion -Wshadow
  $<$<BOOL:${LOVELY_WARNINGS_AS_ERRORS}>:-Werror>)
foreach(library core compiled load)
  target_link_libraries(lovely_${library} PRIVATE lovely_warnings)
endforeach()
lovely_find_load_dependencies(lovely_load_lacks)

# Gives the targets one shared precompiled torch/torch.h, which takes g++ a minute to make. They
# must add no flag that changes a predefined macro, such as -O.
function(lovely_precompile_torch)
  find_package(Threads REQUIRED)
  if(NOT TARGET torch_header)
    set(source "${PROJECT_BINARY_DIR}/torch_header.cpp")
    file(CONFIGURE OUTPUT "${source}" CONTENT "")
    add_library(torch_header OBJECT EXCLUDE_FROM_ALL "${source}")
    target_link_libraries(torch_header PRIVATE lovely::lovely lovely_warnings Threads::Threads)
    # Reports get their source lines from this, and g++ wants it in the header too.
    target_compile_options(torch_header PRIVATE -g1)
    target_precompile_headers(torch_header PRIVATE <torch/torch.h>)
  endif()
  foreach(target IN LISTS ARGN)
    target_link_libraries(${target} PRIVATE Threads::Threads)
    target_compile_options(${target} PRIVATE -g1)
    target_precompile_headers(${target} REUSE_FROM torch_header)
  endforeach()
endfunction()

# Puts the tests of the current folder in the preset `integration`.
function(lovely_mark_as_integration)
  set_directory_properties(PROPERTIES LABELS integration)
endfunction()

# Stands in for a test whose tool is missing. It shows as not run, or stops a build that must run all.
function(lovely_skip_test name tool)
  if(LOVELY_REQUIRE_TOOLS AND NOT name IN_LIST LOVELY_OPTIONAL_TESTS)
    message(FATAL_ERROR "lovely: the test '${name}' needs ${tool}, and LOVELY_REQUIRE_TOOLS is on")
  endif()
  add_test(NAME "${name}" COMMAND "${CMAKE_COMMAND}" -E false)
  set_tests_properties("${name}" PROPERTIES DISABLED ON LABELS "${labels}")
endfunction()

# A preset cannot count cores, so the targets that the presets name start their own parallel build.
# Each compiler needs about 2 GiB for LibTorch's headers.
include(ProcessorCount)
ProcessorCount(lovely_jobs)
cmake_host_system_information(RESULT lovely_memory QUERY TOTAL_PHYSICAL_MEMORY)
math(EXPR lovely_jobs_in_memory "${lovely_memory} / 2048")
if(lovely_jobs GREATER lovely_jobs_in_memory)
  set(lovely_jobs ${lovely_jobs_in_memory})
endif()
if(lovely_jobs LESS 1)
  set(lovely_jobs 1)
endif()
lovely_setting(LOVELY_JOBS ${lovely_jobs})
set(lovely_parallel_build "${CMAKE_COMMAND}" -E env --unset=MAKEFLAGS
  "${CMAKE_COMMAND}" --build "${PROJECT_BINARY_DIR}" --parallel ${LOVELY_JOBS})
