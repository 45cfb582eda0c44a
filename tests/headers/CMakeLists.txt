set(include_dir "${PROJECT_SOURCE_DIR}/include")
add_test(NAME "headers: each room includes only what it may"
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${include_dir}" -P "${CMAKE_CURRENT_SOURCE_DIR}/rooms.cmake")
add_test(NAME "headers: a broken rule of the rooms is found"
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${include_dir}" "-DWORK=${CMAKE_CURRENT_BINARY_DIR}/broken"
    -P "${CMAKE_CURRENT_SOURCE_DIR}/rooms_can_fail.cmake")

if(NOT LOVELY_INTEGRATION_TESTS)
  return()
endif()

# Each header compiles alone. The usual build parses the public ones in compile-once mode. CI's
# second build, the one with the sanitizers, parses every header with all its definitions.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE "${include_dir}" "${include_dir}/lovely/*.hpp")
set(mode "")
if(NOT LOVELY_SANITIZE)
  list(FILTER headers EXCLUDE REGEX "^lovely/(detail/|implementation)")
  set(mode -DLOVELY_COMPILED -DLOVELY_LOAD_COMPILED)
endif()
if(lovely_load_lacks)
  list(FILTER headers EXCLUDE REGEX "/load")
endif()
if(NOT PNG_FOUND)
  list(FILTER headers EXCLUDE REGEX "/png")
endif()

# This target is never built. It only gathers the flags.
add_library(header_flags OBJECT EXCLUDE_FROM_ALL "${PROJECT_SOURCE_DIR}/tests/cmake/consumer/main.cpp")
target_link_libraries(header_flags PRIVATE lovely::lovely test_settings Catch2::Catch2
  lovely_load_dependencies $<TARGET_NAME_IF_EXISTS:PNG::PNG>)
set(property "TARGET_PROPERTY:header_flags")
set(folders "$<FILTER:$<${property},INCLUDE_DIRECTORIES>,EXCLUDE,^/usr/include$>")
set(definitions "$<${property},COMPILE_DEFINITIONS>")
set(flags ${mode} "-I${include_dir}" "$<${property},COMPILE_OPTIONS>"
  "-std=c++$<IF:$<IN_LIST:cxx_std_20,$<${property},COMPILE_FEATURES>>,20,17>"
  "-isystem$<JOIN:$<FILTER:${folders},EXCLUDE,^${include_dir}$>,$<SEMICOLON>-isystem>"
  "$<$<BOOL:${definitions}>:-D$<JOIN:${definitions},$<SEMICOLON>-D>>")

if(LOVELY_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  include(precompile.cmake)
endif()

set(stamps "")
foreach(header IN LISTS headers)
  set(stem "${CMAKE_CURRENT_BINARY_DIR}/${header}")
  file(CONFIGURE OUTPUT "${stem}.cpp" CONTENT "#include <${header}>\n")
  list(TRANSFORM precompiled_${header} PREPEND "-include-pch;" OUTPUT_VARIABLE start)
  add_custom_command(OUTPUT "${stem}.ok" DEPFILE "${stem}.d" COMMENT "Parsing ${header} alone"
    DEPENDS ${precompiled_${header}}
    COMMAND "${CMAKE_CXX_COMPILER}" ${flags} ${start} -fsyntax-only -MD -MF "${stem}.d"
      -MT "${stem}.ok" "${stem}.cpp"
    COMMAND "${CMAKE_COMMAND}" -E touch "${stem}.ok" COMMAND_EXPAND_LISTS VERBATIM)
  list(APPEND stamps "${stem}.ok")
endforeach()
add_custom_target(lone_headers ALL DEPENDS ${stamps})
