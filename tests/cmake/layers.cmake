# Checks which way the headers under ROOT include each other.
cmake_minimum_required(VERSION 3.25)

# Fails if a header that one of the globs names reaches an include that matches `pattern`.
function(forbid pattern)
  set(waiting "")
  foreach(glob IN LISTS ARGN)
    file(GLOB found RELATIVE "${ROOT}" "${ROOT}/lovely/${glob}")
    if(NOT found)
      message(FATAL_ERROR "no header matches ${glob}")
    endif()
    list(APPEND waiting ${found})
  endforeach()
  set(seen ${waiting})
  while(waiting)
    list(POP_FRONT waiting header)
    file(STRINGS "${ROOT}/${header}" includes REGEX "^# *include")
    list(TRANSFORM includes REPLACE "^# *include *[<\"]([^>\"]*).*" "\\1")
    foreach(included IN LISTS includes)
      if(included MATCHES "${pattern}")
        message(SEND_ERROR "${header} includes ${included}, which ${ARGN} must not reach")
      elseif(included MATCHES "^lovely/" AND NOT included IN_LIST seen)
        list(APPEND seen "${included}")
        list(APPEND waiting "${included}")
      endif()
    endforeach()
  endwhile()
endfunction()

# Plain values, formatters and the CPU kernels know nothing of LibTorch.
forbid("^(ATen|c10|caffe2|torch)/" summary.hpp stats.hpp number.hpp options.hpp description.hpp
  format/*.hpp detail/format/*.hpp detail/reduce/cpu/host.hpp)

# The way from a tensor to its Summary knows nothing of text.
forbid("format/|^fmt/" detail/subject.hpp)
