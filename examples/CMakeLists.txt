# Each example runs as a test, which passes if its output matches the pattern.
function(add_example name pattern)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE lovely::compiled lovely_warnings)
  add_test(NAME "example: ${name}" COMMAND ${name})
  set_tests_properties("example: ${name}" PROPERTIES PASS_REGULAR_EXPRESSION "${pattern}")
endfunction()

add_example(train "accuracy +tensor (0\\.9|1\\.0)")
add_example(raw_buffer "tensor.48, 64. u8 n=3072 .3 KiB. x∈.0 .* 186.")
add_example(padded_batch "same loss in chunks: yes")

add_custom_target(demo COMMAND train USES_TERMINAL)
