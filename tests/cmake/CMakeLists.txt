list(JOIN CMAKE_PREFIX_PATH "|" prefixes)
foreach(case installed archive fetch readme nothing_behind_a_consumer python conda download)
  add_test(NAME "cmake: ${case}" COMMAND "${CMAKE_COMMAND}" -DCASE=${case}
    "-DSOURCE=${PROJECT_SOURCE_DIR}" "-DBUILD=${PROJECT_BINARY_DIR}"
    "-DWORK=${CMAKE_CURRENT_BINARY_DIR}/${case}" "-DPREFIXES=${prefixes}" "-DTorch_DIR=${Torch_DIR}"
    "-Dfmt_DIR=${fmt_DIR}" "-DCOMPILER=${CMAKE_CXX_COMPILER}"
    -P "${CMAKE_CURRENT_SOURCE_DIR}/cases.cmake")
endforeach()
set(consumers "cmake: installed" "cmake: archive" "cmake: fetch" "cmake: readme")
set_tests_properties(${consumers} PROPERTIES COST 30)  # Slow, so they start first.
if(NOT fmt_DIR)
  # fmt was built from source, so there is no package for a consumer to find.
  set_tests_properties(${consumers} PROPERTIES DISABLED ON)
endif()
find_package(Git QUIET)
if(NOT GIT_FOUND)
  set_tests_properties("cmake: fetch" PROPERTIES DISABLED ON)
endif()

add_test(NAME "Plain values and formatters include no LibTorch, and reducers no formatter"
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}/include"
    -P "${CMAKE_CURRENT_SOURCE_DIR}/layers.cmake")
