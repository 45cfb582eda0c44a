add_library(fast_math SHARED fast_math.cpp)
target_link_libraries(fast_math PRIVATE lovely::lovely test_settings)
target_compile_options(fast_math PRIVATE -O2 -ffast-math -fvisibility=hidden)

add_library(namespaces OBJECT namespaces.cpp)
target_link_libraries(namespaces PRIVATE lovely::lovely test_settings Catch2::Catch2)
lovely_precompile_torch(namespaces)

# Linking two header-only files and the compiled library shows that no symbol is defined twice.
add_executable(header_only debug.cpp)
target_link_libraries(header_only PRIVATE fast_math namespaces lovely::lovely test_settings
  Catch2::Catch2WithMain $<TARGET_FILE:lovely_compiled> lovely::lovely)
add_dependencies(header_only lovely_compiled)  # Linked as a file, to leave out its macro.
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

foreach(name lifetime output_alone)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE lovely::compiled test_settings)
endforeach()
lovely_precompile_torch(lifetime)
add_test(NAME "forks and static destructors" COMMAND lifetime)
add_test(NAME "output.hpp links alone" COMMAND output_alone)

# One program that knows nothing of lovely: with lovely::print, and under the preloaded library.
add_library(printer OBJECT ../cmake/consumer/printer.cpp)
target_link_libraries(printer PUBLIC lovely::compiled)
add_executable(printer_linked print_again.cpp)
target_link_libraries(printer_linked PRIVATE printer lovely::print test_settings)
target_compile_options(printer_linked PRIVATE -fvisibility=hidden)
add_executable(printer_bare)
target_link_libraries(printer_bare PRIVATE printer)
add_dependencies(printer_bare lovely_preload)

function(add_print_test name pattern)
  add_test(NAME "print: ${name}" COMMAND "${CMAKE_COMMAND}" -E env --unset=LOVELY_PRINT ${ARGN})
  set_tests_properties("print: ${name}" PROPERTIES PASS_REGULAR_EXPRESSION "${pattern}")
endfunction()
set(line "tensor.100. i64 x∈.0 .██████████. 99. μ=49.500 σ=29.011")
set(summaries "^${line}\n${line}\n.${line}.\n${line}\n${line}\n$")
set(numbers "^ +0\n +1\n[^t]*CPULongType{100}")
set(preload "LD_PRELOAD=$<TARGET_FILE:lovely_preload>")
add_print_test("linked" "${summaries}" $<TARGET_FILE:printer_linked>)
add_print_test("preloaded" "${summaries}" ${preload} LOVELY_PRINT=1 $<TARGET_FILE:printer_bare>)
add_print_test("preloaded, but not asked" "${numbers}" ${preload} $<TARGET_FILE:printer_bare>)
add_print_test("preloaded, and declined" "${numbers}" ${preload} LOVELY_PRINT=0 $<TARGET_FILE:printer_bare>)

add_library(no_deprecated OBJECT no_deprecated.cpp)
target_link_libraries(no_deprecated PRIVATE lovely::lovely test_settings)
