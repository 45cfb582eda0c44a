# The tests of the `lovely` command, as it is installed.
lovely_setting(LOVELY_TEST_PYTHON "")
if(NOT TARGET lovely_command)
  return()
elseif(NOT LOVELY_TEST_PYTHON)
  lovely_skip_test(command LOVELY_TEST_PYTHON)
  return()
endif()

# An optimised program that knows nothing of lovely.
add_executable(trainer trainer.cpp)
target_link_libraries(trainer PRIVATE torch lovely_warnings)
target_compile_features(trainer PRIVATE $<TARGET_PROPERTY:lovely,INTERFACE_COMPILE_FEATURES>)
target_compile_options(trainer PRIVATE -O2 -g1)
add_library(trainer_runtime INTERFACE)
lovely_link_conda_runtime(trainer_runtime "${TORCH_INSTALL_PREFIX}")
target_link_libraries(trainer PRIVATE trainer_runtime)

foreach(part files run)
  add_test(NAME "command: ${part}" COMMAND "${LOVELY_TEST_PYTHON}" -m pytest -q -p no:cacheprovider
    "${CMAKE_CURRENT_SOURCE_DIR}/test_${part}.py" "--basetemp=${CMAKE_CURRENT_BINARY_DIR}/${part}")
  set_tests_properties("command: ${part}" PROPERTIES COST 40 ENVIRONMENT
    "CMAKE=${CMAKE_COMMAND};LOVELY_BUILD=${PROJECT_BINARY_DIR};LOVELY_TRAINER=$<TARGET_FILE:trainer>;LOVELY_DEPS_DIR=${LOVELY_DEPS_DIR}")
endforeach()
