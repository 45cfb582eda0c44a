# Tests of load and save. Those against Python's own readers and writers are in ../python.
add_executable(file_tests files_test.cpp reading_test.cpp recorder_test.cpp saving_test.cpp stored_test.cpp
  ../support/tensors.cpp ../support/fake_device.cpp)
target_compile_definitions(file_tests PRIVATE "LOVELY_STORED=\"${CMAKE_CURRENT_SOURCE_DIR}/../stored\"")
target_link_libraries(file_tests PRIVATE tensor_samples lovely::load Catch2::Catch2WithMain)
lovely_precompile_torch(file_tests)
set_target_properties(file_tests PROPERTIES UNITY_BUILD ON)
add_tests_in_groups(file_tests 2)

# .ci/run starts it, on files that Python has written.
if(LOVELY_SANITIZE)
  set(fuzzing -fsanitize=fuzzer,address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
  add_executable(load_fuzzer fuzzer.cpp)
  target_link_libraries(load_fuzzer PRIVATE lovely::lovely lovely_load_dependencies test_settings)
  target_compile_options(load_fuzzer PRIVATE -O1 ${fuzzing})
  target_link_options(load_fuzzer PRIVATE ${fuzzing})
endif()
