find_package(Python3 3.9 COMPONENTS Interpreter QUIET)
find_program(LOVELY_GDB gdb)
find_program(LOVELY_LLDB lldb)
if(NOT Python3_FOUND)
  lovely_skip_test(debuggers "Python 3.9")
  return()
endif()

add_test(NAME "debuggers: the embedded script is current"
  COMMAND Python3::Interpreter "${PROJECT_SOURCE_DIR}/cmake/embed_debugger.py" --check)
if(NOT LOVELY_GDB)
  lovely_skip_test(debuggers gdb)
  return()
endif()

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
  set_tests_properties("debuggers: ${cases} on ${debuggee}" PROPERTIES COST 25)
endfunction()

add_debugger_test(Gdb debuggee_O0)
add_debugger_test(Gdb debuggee_O2)
add_debugger_test(Preload debuggee_bare)
if(LOVELY_LLDB)
  add_debugger_test(Lldb debuggee_O0)
else()
  lovely_skip_test("debuggers: Lldb on debuggee_O0" lldb)
endif()
