# Settings shared by the tests and the examples.
include("${CMAKE_CURRENT_LIST_DIR}/Dependencies.cmake")
lovely_setting(LOVELY_WARNINGS_AS_ERRORS OFF)

add_library(lovely_warnings INTERFACE)
target_compile_options(lovely_warnings INTERFACE -Wall -Wextra -Wpedantic -Wconversion -Wshadow
  $<$<BOOL:${LOVELY_WARNINGS_AS_ERRORS}>:-Werror>)
target_link_libraries(lovely_compiled PRIVATE lovely_warnings)
