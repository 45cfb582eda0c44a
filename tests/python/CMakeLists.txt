# These tests need a Python with pytest, lovely-tensors, and the PyTorch of this LibTorch.
lovely_setting(LOVELY_TEST_PYTHON "")

if(NOT LOVELY_TEST_PYTHON OR lovely_load_lacks)
  lovely_skip_test(python "LOVELY_TEST_PYTHON and lovely::load")
  return()
endif()

add_library(python_bridge MODULE bridge.cpp llama_bridge.cpp)
target_link_libraries(python_bridge PRIVATE lovely::compiled lovely::load test_settings)
target_compile_options(python_bridge PRIVATE -g1)
set(pytest "${LOVELY_TEST_PYTHON}" -m pytest -q -p no:cacheprovider)
add_test(NAME python COMMAND ${pytest} "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(python PROPERTIES COST 40
  ENVIRONMENT "LOVELY_BRIDGE=$<TARGET_FILE:python_bridge>")
