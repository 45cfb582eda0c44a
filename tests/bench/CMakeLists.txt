foreach(mode lovely compiled)
  add_library(unoptimized_${mode} OBJECT EXCLUDE_FROM_ALL unoptimized.cpp)
  target_link_libraries(unoptimized_${mode} PRIVATE lovely::${mode} test_settings)
  target_compile_options(unoptimized_${mode} PRIVATE -O0)
endforeach()

set(commands "")
set(programs "")
foreach(name summarize_bench size_bench hash_bench record_bench trace_bench audit_bench memory_bench watch_bench
    small_models_bench features_bench device_bench)
  add_executable(${name} EXCLUDE_FROM_ALL ${name}.cpp)
  if(name STREQUAL "summarize_bench")
    target_link_libraries(${name} PRIVATE lovely::lovely test_settings)
  else()
    target_link_libraries(${name} PRIVATE lovely::compiled test_settings)
  endif()
  target_compile_options(${name} PRIVATE -O2 -g1)
  list(APPEND programs ${name})
  list(APPEND commands COMMAND "${CMAKE_CURRENT_BINARY_DIR}/${name}")
endforeach()
target_link_libraries(features_bench PRIVATE tensor_samples)
target_sources(device_bench PRIVATE ../support/fake_device.cpp)
target_link_libraries(summarize_bench PRIVATE unoptimized_lovely unoptimized_compiled)

lovely_setting(LOVELY_TEST_PYTHON "")
if(LOVELY_TEST_PYTHON)
  add_library(peer_timer MODULE EXCLUDE_FROM_ALL peer_timer.cpp)
  target_link_libraries(peer_timer PRIVATE lovely::lovely test_settings)
  target_compile_options(peer_timer PRIVATE -O2)
  list(APPEND commands COMMAND "${LOVELY_TEST_PYTHON}" "${CMAKE_CURRENT_SOURCE_DIR}/peer_bench.py"
    "${CMAKE_CURRENT_BINARY_DIR}/$<TARGET_FILE_NAME:peer_timer>")
  list(APPEND programs peer_timer)
endif()

if(LOVELY_TEST_PYTHON AND NOT lovely_load_lacks)
  add_executable(load_bench EXCLUDE_FROM_ALL load_bench.cpp)
  target_link_libraries(load_bench PRIVATE lovely::compiled lovely::load test_settings)
  list(APPEND commands COMMAND "${LOVELY_TEST_PYTHON}" "${CMAKE_CURRENT_SOURCE_DIR}/load_bench.py"
    "${CMAKE_CURRENT_BINARY_DIR}/load_bench")
  add_executable(divergence_bench EXCLUDE_FROM_ALL divergence_bench.cpp)
  target_link_libraries(divergence_bench PRIVATE lovely::compiled lovely::load test_settings)
  target_compile_options(divergence_bench PRIVATE -O2 -g1)
  list(APPEND commands COMMAND "${LOVELY_TEST_PYTHON}" "${CMAKE_CURRENT_SOURCE_DIR}/language_models.py"
    "${CMAKE_CURRENT_BINARY_DIR}/divergence_bench")
  list(APPEND commands COMMAND "${CMAKE_COMMAND}" -E env "LOVELY_BRIDGE=$<TARGET_FILE:python_bridge>"
    "${LOVELY_TEST_PYTHON}" "${CMAKE_CURRENT_SOURCE_DIR}/port_verdicts.py")
  list(APPEND programs load_bench divergence_bench python_bridge)
endif()

if(LOVELY_TEST_PYTHON AND TARGET lovely_command)
  list(APPEND commands COMMAND "${LOVELY_TEST_PYTHON}" "${CMAKE_CURRENT_SOURCE_DIR}/command_bench.py"
    "${PROJECT_BINARY_DIR}/bin/lovely")
  list(APPEND programs lovely_command)
endif()

find_program(LOVELY_BENCH_PYTHON python3)
if(LOVELY_BENCH_PYTHON)
  list(APPEND commands COMMAND "${LOVELY_BENCH_PYTHON}" "${CMAKE_CURRENT_SOURCE_DIR}/build_bench.py"
    "-DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}" "-DTorch_DIR=${Torch_DIR}" "-Dfmt_DIR=${fmt_DIR}"
    "-DCMAKE_PREFIX_PATH=${TORCH_INSTALL_PREFIX}")
endif()

add_custom_target(bench COMMAND ${lovely_parallel_build} --target ${programs} ${commands}
  USES_TERMINAL COMMAND_EXPAND_LISTS VERBATIM)
