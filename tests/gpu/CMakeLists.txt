# A project of its own: a CUDA wheel's TorchConfig.cmake asks for the CUDA toolkit, which lovely
# does not need. fmt comes from the wheel's headers.
cmake_minimum_required(VERSION 3.22)
project(lovely_gpu CXX)
set(CMAKE_CXX_STANDARD 20)

file(GLOB libraries "${TORCH_FOLDER}/lib/libtorch_cuda.so" "${TORCH_FOLDER}/lib/libc10_cuda.so")
add_executable(gpu_checks main.cpp reducers.cpp features.cpp verdicts.cpp training.cpp bench.cpp
  ../support/ports.cpp ../support/reference.cpp ../support/samples.cpp ../support/tensor_samples.cpp)
target_compile_options(gpu_checks PRIVATE -O2)
target_compile_definitions(gpu_checks PRIVATE FMT_HEADER_ONLY)
target_include_directories(gpu_checks PRIVATE .. ../../include)
target_include_directories(gpu_checks SYSTEM PRIVATE "${TORCH_FOLDER}/include"
  "${TORCH_FOLDER}/include/torch/csrc/api/include")
# Nothing names a symbol of the CUDA libraries, which register themselves.
target_link_libraries(gpu_checks PRIVATE -Wl,--no-as-needed,--allow-shlib-undefined ${libraries}
  "${TORCH_FOLDER}/lib/libtorch_cpu.so" "${TORCH_FOLDER}/lib/libc10.so" ${CMAKE_DL_LIBS})

enable_testing()
foreach(check symbols reducers large stream capture assert kinds helpers shared_waits compare ports
    healthy nans record memory watch bench)
  add_test(NAME ${check} COMMAND gpu_checks ${check})
  set_tests_properties(${check} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()
set_tests_properties(bench large PROPERTIES RUN_SERIAL ON)
