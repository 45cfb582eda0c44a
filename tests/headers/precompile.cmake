# Parsing LibTorch for each of several hundred headers would take half an hour. So clang starts from
# a precompiled header, but only from one that the header includes anyway, which hides no missing include.
include("${CMAKE_CURRENT_LIST_DIR}/reach.cmake")

foreach(header IN LISTS headers)
  file(STRINGS "${include_dir}/${header}" includes_${header} REGEX "^#include ")
  list(TRANSFORM includes_${header} REPLACE "^#include [<\"]([^>\"]*).*" "\\1")
  foreach(included IN LISTS includes_${header})
    list(APPEND includers_${included} ${header})
  endforeach()
endforeach()

# Each header gets the last of these that it includes, as precompiled_<header>.
foreach(base ATen/core/Tensor.h lovely/detail/libtorch/internals.hpp
    lovely/detail/inspect/inspect.hpp lovely/summarize.hpp)
  set(stem "${CMAKE_CURRENT_BINARY_DIR}/precompiled/${base}")
  file(CONFIGURE OUTPUT "${stem}" CONTENT "#include <${base}>\n")
  add_custom_command(OUTPUT "${stem}.pch" DEPFILE "${stem}.d" COMMENT "Precompiling ${base}"
    COMMAND "${CMAKE_CXX_COMPILER}" ${flags} -fpch-instantiate-templates -MD -MF "${stem}.d"
      -x c++-header "${stem}" -o "${stem}.pch" COMMAND_EXPAND_LISTS VERBATIM)
  reach(users includers ${base})
  reach(parts includes ${base})
  # implementation.hpp must be the first header of its file.
  list(REMOVE_ITEM users ${parts} lovely/implementation.hpp)
  foreach(header IN LISTS users)
    set(precompiled_${header} "${stem}.pch")
  endforeach()
endforeach()
