find_package(Python3 3.9 COMPONENTS Interpreter QUIET)
find_program(LOVELY_GDB gdb)
find_program(LOVELY_LLDB lldb)
if(NOT Python3_FOUND OR NOT LOVELY_GDB)
  add_test(NAME debuggers COMMAND false)
  set_tests_properties(debuggers PROPERTIES DISABLED ON)
  return()
endif()

add_test(NAME "debuggers: the embedded script is current"
  COMMAND Python3::Interpreter "${PROJECT_SOURCE_DIR}/cmake/embed_debugger.py" --check)

add_library(debuggee_objects OBJECT debuggee.cpp)
target_link_libraries(debuggee_objects PUBLIC tensor_samples lovely::compiled)
target_compile_options(debuggee_objects PRIVATE -O0 -g)

add_executable(debuggee_bare)
target_link_libraries(debuggee_bare PRIVATE debuggee_objects)
add_dependencies(debuggee_bare lovely_preload)

add_executable(debuggee_O0)
target_link_libraries(debuggee_O0 PRIVATE debuggee_objects lovely::debugger)

set(optimized -O2 -g -flto -ffunction-sections -fdata-sections)
add_executable(debuggee_O2 debuggee.cpp)
target_link_libraries(debuggee_O2 PRIVATE tensor_samples lovely::compiled lovely::debugger)
target_compile_options(debuggee_O2 PRIVATE ${optimized})
target_link_options(debuggee_O2 PRIVATE ${optimized} -Wl,--gc-sections)

function(add_debugger_test cases debuggee)
  add_test(NAME "debuggers: ${cases} on ${debuggee}" COMMAND "${CMAKE_COMMAND}" -E env
    "DEBUGGEE=$<TARGET_FILE:${debuggee}>" "PRELOAD=$<TARGET_FILE:lovely_preload>"
    "${Python3_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/test_debuggers.py" ${cases})
endfunction()

add_debugger_test(Gdb debuggee_O0)
add_debugger_test(Gdb debuggee_O2)
add_debugger_test(Preload debuggee_bare)
add_debugger_test(Lldb debuggee_O0)
if(NOT LOVELY_LLDB)
  set_tests_properties("debuggers: Lldb on debuggee_O0" PROPERTIES DISABLED ON)
endif()
