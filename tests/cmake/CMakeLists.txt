lovely_mark_as_integration()

find_package(Git QUIET)
find_package(Python3 COMPONENTS Interpreter QUIET)
list(JOIN CMAKE_PREFIX_PATH "|" prefixes)
lovely_setting(LOVELY_CURRENT_CXX "")
foreach(case installed archive fetch readme std_format demo_is_quiet nothing_behind_a_consumer
    load_without_its_dependencies python conda download damaged_download two_downloads
    stalled_download archives_by_system bundle)
  set(compiler "${CMAKE_CXX_COMPILER}")
  if(case STREQUAL "std_format")
    set(compiler "${LOVELY_CURRENT_CXX}")
  endif()
  # If fmt was built from source, there is no package of it for a consumer to find.
  if(NOT fmt_DIR AND case MATCHES "^(installed|archive|fetch|readme|std_format|demo_is_quiet)$")
    lovely_skip_test("cmake: ${case}" "an installed fmt")
  elseif(NOT compiler)
    lovely_skip_test("cmake: ${case}" LOVELY_CURRENT_CXX)
  elseif(NOT Python3_FOUND AND case STREQUAL "stalled_download")
    lovely_skip_test("cmake: ${case}" Python)
  elseif(NOT LOVELY_BUILD_COMMAND AND case STREQUAL "bundle")
    continue()
  elseif(NOT GIT_FOUND AND case STREQUAL "fetch")
    lovely_skip_test("cmake: ${case}" git)
  else()
    add_test(NAME "cmake: ${case}" COMMAND "${CMAKE_COMMAND}" -DCASE=${case}
      "-DSOURCE=${PROJECT_SOURCE_DIR}" "-DBUILD=${PROJECT_BINARY_DIR}"
      "-DWORK=${CMAKE_CURRENT_BINARY_DIR}/${case}" "-DPREFIXES=${prefixes}"
      "-DTorch_DIR=${Torch_DIR}" "-Dfmt_DIR=${fmt_DIR}" "-DCOMPILER=${compiler}"
      "-DPYTHON=${Python3_EXECUTABLE}" "-DCAN_LOAD=$<NOT:$<BOOL:${lovely_load_lacks}>>"
      "-DLAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER}" 
      "-DLIBRARY=$<TARGET_FILE:lovely_compiled>" "-DCORE=$<TARGET_FILE:lovely_core>"
      "-DBACKTRACE=${LOVELY_BACKTRACE_LIBRARY}" "-DBACKTRACE_HEADER=${LOVELY_BACKTRACE_HEADER}"
      -P "${CMAKE_CURRENT_SOURCE_DIR}/cases.cmake")
  endif()
endforeach()
set_tests_properties("cmake: readme" "cmake: installed" PROPERTIES COST 30)  # Slow tests start first.
