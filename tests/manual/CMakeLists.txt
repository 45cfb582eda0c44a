lovely_mark_as_integration()

# The manual shows the output of the examples, on the current LibTorch.
lovely_setting(LOVELY_TEST_PYTHON "")
if(NOT LOVELY_TEST_PYTHON OR lovely_load_lacks OR NOT LOVELY_BUILD_EXAMPLES OR NOT LOVELY_GDB)
  lovely_skip_test(manual "LOVELY_TEST_PYTHON, lovely::load, the examples and gdb")
  return()
endif()

# Each block of the manual that has a `main` becomes a program, named after its page and its place there.
file(GLOB pages CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/docs/*.md")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages})
foreach(page IN LISTS pages)
  file(READ "${page}" rest)
  cmake_path(GET page STEM stem)
  set(count 0)
  while(rest MATCHES "```cpp\n([^`]*\nint main\\(\\)[^`]*)```(.*)")
    set(rest "${CMAKE_MATCH_2}")
    math(EXPR count "${count} + 1")
    set(name manual_${stem}_${count})
    set(source "${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp")
    file(WRITE "${source}.new" "${CMAKE_MATCH_1}")
    file(COPY_FILE "${source}.new" "${source}" ONLY_IF_DIFFERENT)
    add_executable(${name} "${source}")
    target_link_libraries(${name} PRIVATE lovely::compiled lovely::load)
    lovely_precompile_torch(${name})
  endwhile()
endforeach()

add_executable(snippets snippets.cpp)
target_link_libraries(snippets PRIVATE tensor_samples lovely::load)
lovely_precompile_torch(snippets)
add_test(NAME manual COMMAND "${LOVELY_TEST_PYTHON}" -m pytest -q -p no:cacheprovider
  "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(manual PROPERTIES COST 25
  ENVIRONMENT "SNIPPETS=$<TARGET_FILE:snippets>;EXAMPLES=$<TARGET_FILE_DIR:tour>;GDB=${LOVELY_GDB}")
