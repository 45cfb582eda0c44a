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

add_library(debugger_object OBJECT)
target_link_libraries(debugger_object PRIVATE lovely::debugger lovely::compiled lovely_warnings)

add_executable(debuggee_O0)
target_link_libraries(debuggee_O0 PRIVATE debuggee_objects debugger_object)

add_executable(containers containers.cpp)
target_link_libraries(containers PRIVATE tensor_samples lovely::compiled debugger_object)
target_compile_options(containers PRIVATE -O0 -g)

# Runs a class of a file's cases. A fourth argument is another gdb.
function(add_debugger_test file cases debuggee)
  set(name "debuggers: ${cases} on ${debuggee}")
  set(gdb "${LOVELY_GDB}")
  if(ARGN)
    string(APPEND name ", with a current gdb")
    set(gdb "${ARGN}")
  endif()
  add_test(NAME "${name}" COMMAND "${CMAKE_COMMAND}" -E env "GDB=${gdb}" PYTHONDONTWRITEBYTECODE=1
    "DEBUGGEE=$<TARGET_FILE:${debuggee}>" "PRELOAD=$<TARGET_FILE:lovely_preload>"
    "${Python3_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/test_${file}.py" ${cases})
  set_tests_properties("${name}" PROPERTIES COST 25 LABELS "${labels}")
endfunction()

add_debugger_test(debuggers Gdb debuggee_O0)
add_debugger_test(debuggers Preload debuggee_bare)
add_debugger_test(containers Gdb containers)
add_debugger_test(containers TypeInformation containers)
if(LOVELY_LLDB)
  add_debugger_test(debuggers Lldb debuggee_O0)
  add_debugger_test(containers Lldb containers)
else()
  lovely_skip_test("debuggers: Lldb" lldb)
endif()

if(NOT LOVELY_INTEGRATION_TESTS)
  return()
endif()
set(labels integration)

set(optimized -O2 -g -flto -ffunction-sections -fdata-sections)
add_executable(debuggee_O2 debuggee.cpp)
target_link_libraries(debuggee_O2 PRIVATE tensor_samples lovely::compiled lovely::debugger)
target_compile_options(debuggee_O2 PRIVATE ${optimized})
target_link_options(debuggee_O2 PRIVATE ${optimized} -Wl,--gc-sections)
add_debugger_test(debuggers Gdb debuggee_O2)

lovely_setting(LOVELY_CURRENT_GDB "")
if(LOVELY_CURRENT_GDB)
  add_debugger_test(debuggers Gdb debuggee_O0 "${LOVELY_CURRENT_GDB}")
  add_debugger_test(debuggers Preload debuggee_bare "${LOVELY_CURRENT_GDB}")
  add_debugger_test(containers Gdb containers "${LOVELY_CURRENT_GDB}")
  add_debugger_test(containers Dap containers "${LOVELY_CURRENT_GDB}")
else()
  lovely_skip_test("debuggers: a current gdb" LOVELY_CURRENT_GDB)
endif()
