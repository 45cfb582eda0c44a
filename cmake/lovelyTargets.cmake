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

# Looks for what lovely::load needs, and sets `missing` to the names of those not found. Debian's
# CMake files for libzip fail without its programs, so the library is found directly.
function(lovely_find_load_dependencies missing)
  set(names "")
  if(NOT TARGET nlohmann_json::nlohmann_json)
    find_path(LOVELY_JSON_INCLUDE_DIR nlohmann/json.hpp DOC "nlohmann/json, for lovely::load")
    if(NOT LOVELY_JSON_INCLUDE_DIR)
      list(APPEND names nlohmann_json)
    endif()
  endif()
  if(NOT TARGET libzip::zip)
    find_path(LOVELY_ZIP_INCLUDE_DIR zipconf.h DOC "libzip's headers, for lovely::load")
    find_library(LOVELY_ZIP_LIBRARY zip DOC "libzip, for lovely::load")
    if(NOT LOVELY_ZIP_INCLUDE_DIR OR NOT LOVELY_ZIP_LIBRARY)
      list(APPEND names libzip)
    endif()
  endif()
  set(${missing} "${names}" PARENT_SCOPE)
endfunction()

# Looks for libbacktrace, and sets `found`. GCC keeps it in a folder of its own, which clang searches
# for libraries too.
function(lovely_find_backtrace found)
  execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -print-file-name=libbacktrace.a
    OUTPUT_VARIABLE library OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  cmake_path(GET library PARENT_PATH folder)
  find_library(LOVELY_BACKTRACE_LIBRARY backtrace HINTS ${folder} DOC "libbacktrace, for source lines")
  find_file(LOVELY_BACKTRACE_HEADER backtrace.h HINTS "${folder}/include" DOC "libbacktrace's header")
  if(LOVELY_BACKTRACE_LIBRARY AND LOVELY_BACKTRACE_HEADER)
    set(${found} ON PARENT_SCOPE)
  else()
    set(${found} OFF PARENT_SCOPE)
  endif()
endfunction()

# A program that uses no tracer takes nothing from the library.
function(lovely_link_backtrace target)
  lovely_find_backtrace(found)
  if(found)
    # GCC's other headers in that folder would break clang.
    set(folder "${CMAKE_CURRENT_BINARY_DIR}/lovely_backtrace")
    configure_file("${LOVELY_BACKTRACE_HEADER}" "${folder}/backtrace.h" COPYONLY)
    target_include_directories(${target} SYSTEM INTERFACE "${folder}")
    target_compile_definitions(${target} INTERFACE LOVELY_BACKTRACE)
    target_link_libraries(${target} INTERFACE "${LOVELY_BACKTRACE_LIBRARY}")
  elseif(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    # Only the loader can name a function then, and it knows only those that are exported.
    target_link_options(${target} INTERFACE LINKER:--export-dynamic)
  endif()
endfunction()

# GCC's optimiser merges equal code, as the same call in both branches of an `if`, and keeps the line
# of one of them. This switches that off where there is debug information. A file of specs can ask
# for -g, and clang's tools, which would refuse the flags themselves, pass over it.
function(lovely_keep_lines_apart target)
  set(specs "${CMAKE_CURRENT_BINARY_DIR}/lovely_lines.specs")
  file(CONFIGURE OUTPUT "${specs}"
    CONTENT "*cc1plus:\n+ %{g*:-fno-crossjumping -fno-tree-tail-merge -fno-ipa-icf}\n")
  target_compile_options(${target} INTERFACE "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-specs=${specs}>")
endfunction()

# Adds one source file to `target`, which includes the -inl headers that match the patterns.
# See Note [Parts] in detail/config.hpp.
function(lovely_add_part target name)
  list(TRANSFORM ARGN REPLACE "(.+)" "${rooms}/\\1-inl.hpp" OUTPUT_VARIABLE patterns)
  file(GLOB headers CONFIGURE_DEPENDS RELATIVE "${include_dir}" ${patterns})
  list(REMOVE_ITEM headers ${taken})
  if(NOT headers)
    message(FATAL_ERROR "lovely: found no headers for the part '${name}' under ${include_dir}")
  endif()
  set(taken ${taken} ${headers} PARENT_SCOPE)
  list(TRANSFORM headers REPLACE "(.+)" "#include <\\1>\n")
  string(JOIN "" code "#define LOVELY_PART\n" ${headers})
  set(source "${CMAKE_CURRENT_BINARY_DIR}/lovely_${name}.cpp")
  file(CONFIGURE OUTPUT "${source}" CONTENT "${code}")
  # The later parts are the slower ones, so they go in front, where the build starts them first.
  get_property(earlier TARGET ${target} PROPERTY SOURCES)
  set_property(TARGET ${target} PROPERTY SOURCES "${source}" ${earlier})
endfunction()

# Compile-once mode. It is built only if something links it, and optimised even in a Debug build.
function(lovely_add_compiled_targets include_dir)
  foreach(name core compiled)
    add_library(lovely_${name} STATIC EXCLUDE_FROM_ALL)
    lovely_publish(lovely::${name} lovely_${name})
    set_target_properties(lovely_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON
      OPTIMIZE_DEPENDENCIES ON UNITY_BUILD OFF)
    # All parts get one level, since the linker may keep any part's copy of an inline function.
    target_compile_options(lovely_${name} PRIVATE -O2)
  endforeach()
  target_link_libraries(lovely_core PUBLIC lovely)
  target_compile_definitions(lovely_core PUBLIC LOVELY_COMPILED)
  target_link_libraries(lovely_compiled PUBLIC lovely_core)
  # g++ would let its heap double between collections, which takes the largest parts to 1.6 GB.
  target_compile_options(lovely_compiled PRIVATE $<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-expand=40>)

  # A folder's name may have characters that a glob would take for a pattern.
  string(REGEX REPLACE "[][*?]" "[\\0]" rooms "${include_dir}/lovely/detail")
  # A header goes to the first part that names it. These go to none, since they need more
  # libraries or have targets of their own.
  file(GLOB taken RELATIVE "${include_dir}" "${rooms}/load/*" "${rooms}/debugger/*"
    "${rooms}/image/png-inl.hpp")
  lovely_add_part(lovely_core line numeric/* format/* reduce/cpu/* describe/text describe/json)
  lovely_add_part(lovely_core summarize summarize/* inspect/* source/* reduce/* helpers/hash)
  lovely_add_part(lovely_core helpers helpers/* repr/* describe/* walk/*)
  lovely_add_part(lovely_compiled reports */text */json)
  lovely_add_part(lovely_compiled memory memory/*)
  lovely_add_part(lovely_compiled porting divergence/*)
  lovely_add_part(lovely_compiled tracing calls/* trace/* layers/* audit/*)
  lovely_add_part(lovely_compiled features */*)
  # g++ would use up its budget for inlining before it reaches the code that runs for each operator.
  set_source_files_properties("${CMAKE_CURRENT_BINARY_DIR}/lovely_tracing.cpp" PROPERTIES
    COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:--param=inline-unit-growth=300>)
endfunction()

# It is built only if something links it, so only such a project needs its dependencies.
function(lovely_add_load_target)
  lovely_find_load_dependencies(missing)
  set(code "#define LOVELY_LOAD_IMPLEMENTATION\n#include <lovely/load.hpp>\n")
  add_library(lovely_load_dependencies INTERFACE)
  if(missing)
    list(JOIN missing " and " missing)
    set(code "#error \"lovely::load needs ${missing}: install and add to CMAKE_PREFIX_PATH\"\n")
  else()
    if(TARGET nlohmann_json::nlohmann_json)
      target_link_libraries(lovely_load_dependencies INTERFACE nlohmann_json::nlohmann_json)
    else()
      target_include_directories(lovely_load_dependencies SYSTEM INTERFACE "${LOVELY_JSON_INCLUDE_DIR}")
    endif()
    if(TARGET libzip::zip)
      target_link_libraries(lovely_load_dependencies INTERFACE libzip::zip)
    else()
      target_include_directories(lovely_load_dependencies SYSTEM INTERFACE "${LOVELY_ZIP_INCLUDE_DIR}")
      target_link_libraries(lovely_load_dependencies INTERFACE "${LOVELY_ZIP_LIBRARY}")
    endif()
  endif()
  set(source "${CMAKE_CURRENT_BINARY_DIR}/lovely_load.cpp")
  file(CONFIGURE OUTPUT "${source}" CONTENT "${code}")
  add_library(lovely_load STATIC EXCLUDE_FROM_ALL "${source}")
  lovely_publish(lovely::load lovely_load)
  target_link_libraries(lovely_load PUBLIC lovely PRIVATE lovely_load_dependencies)
  target_compile_definitions(lovely_load PUBLIC LOVELY_LOAD_COMPILED)
  target_compile_options(lovely_load PRIVATE -O2)
  set_target_properties(lovely_load PROPERTIES POSITION_INDEPENDENT_CODE ON)
endfunction()

# Adds a file that includes `name`.hpp to whatever links lovely::`name`. The linker would take
# nothing from a library, since the program refers to none of it.
function(lovely_add_source_target name)
  set(source "${CMAKE_CURRENT_BINARY_DIR}/lovely_${name}.cpp")
  file(CONFIGURE OUTPUT "${source}" CONTENT "#include <lovely/${name}.hpp>\n")
  add_library(lovely_${name} INTERFACE)
  lovely_publish(lovely::${name} lovely_${name})
  target_sources(lovely_${name} INTERFACE "${source}")
  target_link_libraries(lovely_${name} INTERFACE lovely)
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
  lovely_link_backtrace(lovely)
  lovely_keep_lines_apart(lovely)
  lovely_link_conda_runtime(lovely "${torch_library}")
  # See Note [Strict arithmetic] in detail/config.hpp.
  if(CMAKE_CXX_COMPILER_ID MATCHES "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16 AND
      CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
    target_compile_options(lovely INTERFACE
      "$<$<COMPILE_LANGUAGE:CXX>:SHELL:-Xclang -fexperimental-strict-floating-point -DLOVELY_HAS_FLOAT_CONTROL>")
  endif()

  lovely_add_compiled_targets("${include_dir}")
  lovely_add_load_target()

  lovely_add_source_target(debugger)
  lovely_add_source_target(print)

  # For LD_PRELOAD, into a program that never included lovely.
  set(source "${CMAKE_CURRENT_BINARY_DIR}/lovely_preload.cpp")
  file(CONFIGURE OUTPUT "${source}" CONTENT "#include <lovely/detail/print/preload.hpp>\n")
  add_library(lovely_preload SHARED EXCLUDE_FROM_ALL "${source}")
  target_link_libraries(lovely_preload PRIVATE lovely_debugger lovely_compiled)
endfunction()
