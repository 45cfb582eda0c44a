# The manual shows the output of the examples, on the current LibTorch.
lovely_setting(LOVELY_TEST_PYTHON "")
if(NOT LOVELY_TEST_PYTHON OR lovely_load_lacks OR NOT LOVELY_BUILD_EXAMPLES OR NOT LOVELY_GDB)
  lovely_skip_test(manual "LOVELY_TEST_PYTHON, lovely::load, the examples and gdb")
  return()
endif()

add_executable(snippets snippets.cpp)
target_link_libraries(snippets PRIVATE tensor_samples lovely::load)
lovely_precompile_torch(snippets)
add_test(NAME manual COMMAND "${LOVELY_TEST_PYTHON}" -m pytest -q -p no:cacheprovider
  "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(manual PROPERTIES COST 25
  ENVIRONMENT "SNIPPETS=$<TARGET_FILE:snippets>;EXAMPLES=$<TARGET_FILE_DIR:tour>;GDB=${LOVELY_GDB}")
