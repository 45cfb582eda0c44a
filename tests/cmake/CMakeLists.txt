list(JOIN CMAKE_PREFIX_PATH "|" prefixes)
foreach(case installed subdirectory nothing_behind_a_consumer python conda download)
  add_test(NAME "cmake: ${case}" COMMAND "${CMAKE_COMMAND}" -DCASE=${case}
    "-DSOURCE=${PROJECT_SOURCE_DIR}" "-DBUILD=${PROJECT_BINARY_DIR}"
    "-DWORK=${CMAKE_CURRENT_BINARY_DIR}/${case}" "-DPREFIXES=${prefixes}" "-DTorch_DIR=${Torch_DIR}"
    "-Dfmt_DIR=${fmt_DIR}" "-DCOMPILER=${CMAKE_CXX_COMPILER}"
    -P "${CMAKE_CURRENT_SOURCE_DIR}/cases.cmake")
endforeach()
if(NOT fmt_DIR)
  # fmt was built from source, so there is no package for a consumer to find.
  set_tests_properties("cmake: installed" "cmake: subdirectory" PROPERTIES DISABLED ON)
endif()
