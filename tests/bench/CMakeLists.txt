add_library(bench_unoptimized OBJECT EXCLUDE_FROM_ALL unoptimized.cpp)
target_link_libraries(bench_unoptimized PRIVATE lovely::lovely test_settings)
target_compile_options(bench_unoptimized PRIVATE -O0)

add_executable(summarize_bench EXCLUDE_FROM_ALL summarize_bench.cpp)
target_link_libraries(summarize_bench PRIVATE bench_unoptimized lovely::lovely test_settings)
target_compile_options(summarize_bench PRIVATE -O2)

add_custom_target(bench COMMAND summarize_bench USES_TERMINAL)
