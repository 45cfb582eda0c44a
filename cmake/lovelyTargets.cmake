# Defines lovely's targets, for the source tree and for the installed package alike. They are made
# in the consumer's build because they depend on the consumer's LibTorch. The functions are private.

# GLOBAL, because targets in the consumer's other folders look LibTorch's up by name.
macro(lovely_find_dependencies)
  if(NOT TARGET torch)
    find_package(Torch ${ARGN} GLOBAL)
  endif()
  if(NOT TARGET fmt::fmt)
    find_package(fmt 9 ${ARGN} GLOBAL)
  endif()
endmacro()

# conda's libraries need conda's libstdc++ when that is newer than the compiler's. Links `target`
# to the one in the conda prefix that holds `path`, if there is such a prefix.
function(lovely_link_conda_runtime target path)
  file(REAL_PATH "${path}" prefix)
  while(NOT EXISTS "${prefix}/conda-meta")
    cmake_path(GET prefix PARENT_PATH parent)
    if(parent STREQUAL prefix OR parent STREQUAL "")
      return()
    endif()
    set(prefix "${parent}")
  endwhile()
  set(runtime "${prefix}/lib/libstdc++.so.6")
  if(NOT EXISTS "${runtime}")
    return()
  endif()
  execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -print-file-name=libstdc++.so.6
    OUTPUT_VARIABLE own OUTPUT_STRIP_TRAILING_WHITESPACE)
  file(REAL_PATH "${own}" own)
  file(REAL_PATH "${runtime}" theirs)
  string(REGEX MATCH "[0-9]+$" own "${own}")
  string(REGEX MATCH "[0-9]+$" theirs "${theirs}")
  if(theirs GREATER own)
    target_link_libraries(${target} INTERFACE "${runtime}")
  endif()
endfunction()

# An installed package's targets are imported, so that a library that links them can be exported.
function(lovely_publish name target)
  if(CMAKE_FIND_PACKAGE_NAME STREQUAL "lovely")
    add_library(${name} INTERFACE IMPORTED GLOBAL)
    target_link_libraries(${name} INTERFACE ${target})
  else()
    add_library(${name} ALIAS ${target})
  endif()
endfunction()

function(lovely_add_targets include_dir)
  add_library(lovely INTERFACE)
  lovely_publish(lovely::lovely lovely)
  target_include_directories(lovely INTERFACE "${include_dir}")

  # The torch target records its standard, but does not pass it on.
  get_target_property(standard torch CXX_STANDARD)
  if(NOT standard OR standard LESS 17)
    set(standard 17)
  endif()
  target_compile_features(lovely INTERFACE cxx_std_${standard})

  # A wheel carries fmt headers, which can shadow those that match the fmt library.
  get_target_property(torch_library torch LOCATION)
  cmake_path(GET torch_library PARENT_PATH torch_lib_dir)
  if(EXISTS "${torch_lib_dir}/../include/fmt" AND NOT EXISTS "${torch_lib_dir}/cmake/fmt")
    target_link_libraries(lovely INTERFACE fmt::fmt-header-only torch)
  else()
    target_link_libraries(lovely INTERFACE fmt::fmt torch)
  endif()
  # The linker would check a CUDA wheel against the toolkit's libraries, which may be older.
  file(GLOB wheel_folders "${torch_lib_dir}/../../nvidia/*/lib")
  list(TRANSFORM wheel_folders PREPEND "LINKER:-rpath-link,")
  target_link_options(lovely INTERFACE ${wheel_folders})
  target_link_libraries(lovely INTERFACE ${CMAKE_DL_LIBS})
  lovely_link_conda_runtime(lovely "${torch_library}")

  # Compile-once mode. Built only if something links it, and optimised even in a Debug build.
  set(source "${CMAKE_CURRENT_BINARY_DIR}/lovely_implementation.cpp")
  file(CONFIGURE OUTPUT "${source}" CONTENT "#include <lovely/implementation.hpp>\n")
  add_library(lovely_compiled STATIC EXCLUDE_FROM_ALL "${source}")
  lovely_publish(lovely::compiled lovely_compiled)
  target_link_libraries(lovely_compiled PUBLIC lovely)
  target_compile_definitions(lovely_compiled PUBLIC LOVELY_COMPILED)
  target_compile_options(lovely_compiled PRIVATE -O2)
  set_target_properties(lovely_compiled PROPERTIES POSITION_INDEPENDENT_CODE ON)

  # A source rather than a library, from which the linker would take nothing.
  set(source "${CMAKE_CURRENT_BINARY_DIR}/lovely_debugger.cpp")
  file(CONFIGURE OUTPUT "${source}" CONTENT "#include <lovely/debugger.hpp>\n")
  add_library(lovely_debugger INTERFACE)
  lovely_publish(lovely::debugger lovely_debugger)
  target_sources(lovely_debugger INTERFACE "${source}")
  target_link_libraries(lovely_debugger INTERFACE lovely)

  # For LD_PRELOAD, into a program that never included lovely.
  add_library(lovely_preload SHARED EXCLUDE_FROM_ALL)
  target_link_libraries(lovely_preload PRIVATE lovely_debugger lovely_compiled)
endfunction()
