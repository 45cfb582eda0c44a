add_library(bench_unoptimized OBJECT EXCLUDE_FROM_ALL unoptimized.cpp)
target_link_libraries(bench_unoptimized PRIVATE lovely::lovely test_settings)
target_compile_options(bench_unoptimized PRIVATE -O0)

foreach(name summarize_bench hash_bench trace_bench)
  add_executable(${name} EXCLUDE_FROM_ALL ${name}.cpp)
  target_link_libraries(${name} PRIVATE lovely::lovely test_settings ${CMAKE_DL_LIBS})
  target_compile_options(${name} PRIVATE -O2)
endforeach()
target_link_libraries(summarize_bench PRIVATE bench_unoptimized)

add_custom_target(bench COMMAND summarize_bench COMMAND hash_bench COMMAND trace_bench USES_TERMINAL)
