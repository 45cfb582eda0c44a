lovely_mark_as_integration()

# Each example runs as a test, with any arguments after the pattern that its output must match.
function(add_example name pattern)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE lovely::compiled lovely_warnings)
  if(pattern)
    add_test(NAME "example: ${name}" COMMAND "${CMAKE_COMMAND}" "-DPATTERN=${pattern}"
      "-DCOMMAND=$<TARGET_FILE:${name}>$<SEMICOLON>${ARGN}" -P "${CMAKE_CURRENT_SOURCE_DIR}/expect.cmake")
  endif()
endfunction()

add_example(train "steps 0 to 300.*0.weight.*accuracy +tensor (0\\.9|1\\.0)")
add_example(raw_buffer "tensor.48, 64. u8 n=3072 .3 KiB. x∈.0 .* 186.")
add_example(padded_batch "same loss in chunks: yes")
add_example(autograd_basics "grad=. x=3.000 .*grad=. x=2.000 .*grad=. x=1.000 .*grad=. x=14.000 ")
add_example(find_the_nan "went wrong at step [1-9][0-9]*\nNaN made by aten::mul.*made by:\n  aten::log")
add_example(pictures "NaN!.*tallest bar.*N NaN")

if(LOVELY_BUILD_TESTS)
  lovely_precompile_torch(train padded_batch autograd_basics find_the_nan)
endif()

add_executable(demo_program EXCLUDE_FROM_ALL train.cpp demo_library.cpp)
target_link_libraries(demo_program PRIVATE lovely::lovely)
target_compile_definitions(demo_program PRIVATE LOVELY_COMPILED)
add_custom_target(demo COMMAND demo_program USES_TERMINAL)

# The rest read files, which a Python with PyTorch must write first.
if(lovely_load_lacks)
  return()
endif()
lovely_setting(LOVELY_TEST_PYTHON "")
if(LOVELY_TEST_PYTHON)
  add_test(NAME "example: save_from_python" COMMAND "${LOVELY_TEST_PYTHON}"
    "${CMAKE_CURRENT_SOURCE_DIR}/save_from_python.py" reference.pt)
  add_example(compare_with_python
    "\nclose: 0 of 4 tensors.*activated: not close.*\nclose: 0 of 3 tensors" reference.pt)
  set_tests_properties("example: save_from_python" PROPERTIES FIXTURES_SETUP reference)
  set_tests_properties("example: compare_with_python" PROPERTIES FIXTURES_REQUIRED reference)

  add_test(NAME "example: record_from_python" COMMAND "${LOVELY_TEST_PYTHON}"
    "${CMAKE_CURRENT_SOURCE_DIR}/record_from_python.py" gpt2)
  add_example(check_a_port
    "^departs at h.1.mlp.c_proj: .*values of h.1.mlp.c_proj.bias.*\nno divergence in 25 tensors: 25 match;" gpt2)
  set_tests_properties("example: record_from_python" PROPERTIES FIXTURES_SETUP recording
    ENVIRONMENT "PYTHONPATH=${PROJECT_SOURCE_DIR}/include/lovely/python")
  set_tests_properties("example: check_a_port" PROPERTIES FIXTURES_REQUIRED recording)
else()
  foreach(name compare_with_python check_a_port)
    add_example(${name} "")
    lovely_skip_test("example: ${name}" LOVELY_TEST_PYTHON)
  endforeach()
endif()
# The test of the manual runs this one, and its Python half.
add_example(tour "")
target_compile_features(tour PRIVATE cxx_std_20)
target_compile_options(tour PRIVATE -g -O0)
foreach(name compare_with_python check_a_port tour)
  target_link_libraries(${name} PRIVATE lovely::load)
endforeach()
if(LOVELY_BUILD_TESTS)
  lovely_precompile_torch(compare_with_python check_a_port)
endif()
