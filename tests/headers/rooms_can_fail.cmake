# Breaks each rule of rooms.cmake in a copy of the headers, and expects to be told.
cmake_minimum_required(VERSION 3.25)
file(REMOVE_RECURSE "${WORK}")
file(COPY "${ROOT}/lovely" DESTINATION "${WORK}")
set(detail "${WORK}/lovely/detail")
file(APPEND "${detail}/reduce/bins.hpp" "#include \"lovely/detail/format/line.hpp\"\n")
file(APPEND "${detail}/table/totals.hpp" "#include \"lovely/detail/compare/values.hpp\"\n")
file(APPEND "${detail}/graph/text-inl.hpp" "#include \"lovely/graph.hpp\"\n")
file(APPEND "${detail}/image/draw.hpp" "const QuietScope quiet; t.grad(); t._nnz();\n")
file(APPEND "${WORK}/lovely/hash.hpp" "LOVELY_API int one() { return 1; }\n")
file(WRITE "${detail}/loose.hpp" "")

execute_process(COMMAND "${CMAKE_COMMAND}" "-DROOT=${WORK}" -P "${CMAKE_CURRENT_LIST_DIR}/rooms.cmake"
  RESULT_VARIABLE failed ERROR_VARIABLE output)
string(REGEX REPLACE "[ \n]+" " " output "${output}")
foreach(expected "bins.hpp, of reduce, must not" "totals.hpp, of table, must not"
    " graph.hpp includes LibTorch" "uses QuietScope" "calls grad" "the private ._nnz"
    "hash.hpp holds the body" "loose.hpp is in no room")
  if(NOT failed OR NOT output MATCHES "${expected}")
    message(SEND_ERROR "expected '${expected}' in: ${output}")
  endif()
endforeach()
