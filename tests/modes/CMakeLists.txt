lovely_mark_as_integration()

add_library(fast_math SHARED fast_math.cpp)
target_link_libraries(fast_math PRIVATE lovely::lovely test_settings)
target_compile_options(fast_math PRIVATE -O2 -ffast-math -fvisibility=hidden)

add_executable(core_fast_math ../core/host_reducer_test.cpp ../core/direct_kernels_test.cpp)
target_link_libraries(core_fast_math PRIVATE reference Catch2::Catch2WithMain)
target_compile_options(core_fast_math PRIVATE -O2 -ffast-math)
target_link_options(core_fast_math PRIVATE -ffast-math)
catch_discover_tests(core_fast_math TEST_PREFIX "fast math: ")

add_library(namespaces OBJECT namespaces.cpp)
target_link_libraries(namespaces PRIVATE lovely::lovely test_settings Catch2::Catch2)
lovely_precompile_torch(namespaces)

# Linking two header-only files and the compiled library shows that no symbol is defined twice.
add_executable(header_only debug.cpp)
target_link_libraries(header_only PRIVATE fast_math namespaces lovely::lovely test_settings
  Catch2::Catch2WithMain "$<LINK_LIBRARY:WHOLE_ARCHIVE,$<TARGET_FILE:lovely_compiled>,$<TARGET_FILE:lovely_core>>"
  lovely::lovely)
add_dependencies(header_only lovely_core lovely_compiled)  # Linked as files, to leave out their macro.
target_compile_options(header_only PRIVATE -O0)
catch_discover_tests(header_only)

if(LOVELY_SANITIZE)
  add_executable(races races.cpp)
  target_link_libraries(races PRIVATE lovely::lovely test_settings)
  target_compile_options(races PRIVATE -fsanitize=thread)
  target_link_options(races PRIVATE -fsanitize=thread)
  add_test(NAME "eight threads under ThreadSanitizer" COMMAND races)
endif()

add_executable(renamed_internals renamed_internals.cpp)
target_link_libraries(renamed_internals PRIVATE lovely::lovely test_settings Catch2::Catch2WithMain)
catch_discover_tests(renamed_internals)

# The core must hold all that lovely.hpp declares, and need nothing of the other features.
add_executable(core_alone core_alone.cpp)
target_link_libraries(core_alone PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,lovely::core>" test_settings)
add_test(NAME "lovely::core has all of lovely.hpp" COMMAND core_alone)

foreach(name lifetime output_alone)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE lovely::compiled test_settings)
endforeach()
lovely_precompile_torch(lifetime)
add_test(NAME "forks and static destructors" COMMAND lifetime)
add_test(NAME "output.hpp links alone" COMMAND output_alone)

add_library(no_deprecated OBJECT no_deprecated.cpp)
target_link_libraries(no_deprecated PRIVATE lovely::lovely test_settings)

add_executable(sites_optimized ../torch/sites_test.cpp)
target_link_libraries(sites_optimized PRIVATE torch_support)
target_compile_options(sites_optimized PRIVATE -O2 -g1)
add_dependencies(sites_optimized own_library)
add_test(NAME "sites at -O2 -g1" COMMAND sites_optimized)

add_executable(without_backtrace ../sites/without_backtrace.cpp)
target_link_libraries(without_backtrace PRIVATE lovely::lovely test_settings)
target_compile_options(without_backtrace PRIVATE -g)
set_target_properties(without_backtrace PROPERTIES ENABLE_EXPORTS ON)
add_test(NAME "sites without libbacktrace" COMMAND without_backtrace)
set_tests_properties("sites without libbacktrace" PROPERTIES PASS_REGULAR_EXPRESSION
  "^NaN made by aten::sqrt at take_a_root .without_backtrace.0x[0-9a-f]+.\n.*No source line: install libbacktrace")
