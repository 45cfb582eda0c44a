# These tests need a Python with pytest, lovely-tensors, and the PyTorch of this LibTorch.
lovely_setting(LOVELY_TEST_PYTHON "")

if(NOT LOVELY_TEST_PYTHON OR lovely_load_lacks)
  lovely_skip_test(python "LOVELY_TEST_PYTHON and lovely::load")
  return()
endif()

add_library(python_bridge MODULE bridge.cpp)
target_link_libraries(python_bridge PRIVATE lovely::compiled lovely::load test_settings)
add_test(NAME python COMMAND "${LOVELY_TEST_PYTHON}" -m pytest -q -p no:cacheprovider
  "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(python PROPERTIES COST 40
  ENVIRONMENT "LOVELY_BRIDGE=$<TARGET_FILE:python_bridge>")
if(TARGET tensorfile)
  set_property(TEST python APPEND PROPERTY ENVIRONMENT "LOVELY_TENSORFILE=$<TARGET_FILE:tensorfile>")
endif()
