include(Catch)
find_package(Threads REQUIRED)
lovely_setting(LOVELY_SANITIZE OFF)

add_library(test_settings INTERFACE)
target_include_directories(test_settings INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(test_settings INTERFACE lovely_warnings Threads::Threads)
target_compile_features(test_settings INTERFACE cxx_std_17)

get_target_property(catch_is_prebuilt Catch2::Catch2 IMPORTED)
if(catch_is_prebuilt)
  lovely_link_conda_runtime(test_settings "${Catch2_DIR}")
endif()

add_library(reference STATIC support/reference.cpp support/samples.cpp)
target_include_directories(reference PUBLIC "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(reference PUBLIC test_settings fmt::fmt)
target_compile_options(reference PRIVATE -O2)

# Tests of the code that needs no LibTorch, under the flags that follow the name.
function(add_core_tests name)
  file(GLOB sources CONFIGURE_DEPENDS core/*.cpp)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE reference Catch2::Catch2WithMain)
  target_compile_options(${name} PRIVATE ${ARGN})
  target_link_options(${name} PRIVATE ${ARGN})
  catch_discover_tests(${name} TEST_PREFIX "${name}: ")
endfunction()

if(LOVELY_SANITIZE)
  add_core_tests(core_sanitized -O1 -fsanitize=address,undefined -fno-sanitize-recover=all)
else()
  # Traps need no run-time library. Unlike clang, g++ checks the lanes of vectors too.
  add_core_tests(core -fsanitize=undefined -fno-sanitize=vptr -fsanitize-undefined-trap-on-error)
endif()

# Loading LibTorch takes longer than most cases do, so each process runs a share of them.
function(add_tests_in_groups target count)
  foreach(number RANGE 1 ${count})
    math(EXPR index "${number} - 1")
    add_test(NAME "${target}: group ${number} of ${count}"
      COMMAND ${target} --order decl --shard-count ${count} --shard-index ${index})
    # OpenMP's idle threads would spin, and take the cores of the other tests.
    set_tests_properties("${target}: group ${number} of ${count}" PROPERTIES COST 20
      ENVIRONMENT OMP_WAIT_POLICY=PASSIVE)
  endforeach()
endfunction()

add_library(tensor_samples STATIC support/tensor_samples.cpp)
target_link_libraries(tensor_samples PUBLIC reference lovely::compiled)

# A library as a user would write it, and a copy without its debug information.
add_library(own_library MODULE sites/library.cpp)
target_link_libraries(own_library PRIVATE lovely::lovely test_settings)
target_compile_options(own_library PRIVATE -O2 -g1)
add_custom_command(TARGET own_library POST_BUILD
  COMMAND "${CMAKE_STRIP}" -S -o "$<TARGET_FILE:own_library>.bare" "$<TARGET_FILE:own_library>" VERBATIM)

add_library(torch_support OBJECT support/tensors.cpp support/fake_device.cpp support/ports.cpp)
target_link_libraries(torch_support PUBLIC tensor_samples Catch2::Catch2WithMain)
target_compile_definitions(torch_support INTERFACE "LOVELY_OWN_LIBRARY=\"$<TARGET_FILE:own_library>\"")

file(GLOB torch_sources CONFIGURE_DEPENDS torch/*.cpp)
add_executable(torch_tests ${torch_sources})
target_link_libraries(torch_tests PRIVATE torch_support emulator)
add_dependencies(torch_tests own_library)
lovely_precompile_torch(torch_support torch_tests)
set_target_properties(torch_support torch_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 6)
add_tests_in_groups(torch_tests 8)

find_package(PNG QUIET)
if(PNG_FOUND)
  # PNG::PNG would add the system's zlib, and CMake would warn that the one beside LibTorch hides it.
  target_link_libraries(torch_tests PRIVATE ${PNG_LIBRARY})
  target_include_directories(torch_tests SYSTEM PRIVATE ${PNG_INCLUDE_DIRS})
  target_compile_definitions(torch_tests PRIVATE LOVELY_TEST_PNG)
else()
  lovely_skip_test(PNG libpng)
endif()

if(lovely_load_lacks)
  lovely_skip_test(files "${lovely_load_lacks}")
else()
  add_subdirectory(files)
endif()
add_subdirectory(cuda)
add_subdirectory(debugger)
add_subdirectory(print)
add_subdirectory(python)
add_subdirectory(command)
add_subdirectory(headers)
add_subdirectory(bench)
if(LOVELY_INTEGRATION_TESTS)
  add_subdirectory(modes)
  add_subdirectory(manual)
  add_subdirectory(cmake)
endif()

# Each builds everything and runs its tests, on all cores.
set(run_tests "${CMAKE_CTEST_COMMAND}" --test-dir "${PROJECT_BINARY_DIR}" --parallel ${LOVELY_JOBS}
  --output-on-failure --no-tests=error)
add_custom_target(check COMMAND ${lovely_parallel_build}
  COMMAND ${run_tests} --label-exclude integration USES_TERMINAL VERBATIM)
add_custom_target(check_integration COMMAND ${lovely_parallel_build}
  COMMAND ${run_tests} --label-regex integration USES_TERMINAL VERBATIM)
