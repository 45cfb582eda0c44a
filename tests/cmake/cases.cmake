# Runs one CASE of using or provisioning lovely, in the folder WORK.
cmake_minimum_required(VERSION 3.25)
file(REMOVE_RECURSE "${WORK}")
set(consumer "${CMAKE_CURRENT_LIST_DIR}/consumer")
set(ENV{CXX} "${COMPILER}")
set(ENV{CMAKE_CXX_COMPILER_LAUNCHER} "${LAUNCHER}")
set(ENV{LOVELY_DEPS_DIR} "${WORK}/deps")
unset(ENV{LOVELY_REQUIRE_TOOLS})  # Some cases configure lovely without the outer build's tools.

# Runs a command, whose exit status and output must match the patterns.
function(expect status_pattern output_pattern)
  execute_process(COMMAND ${ARGN} RESULT_VARIABLE status OUTPUT_VARIABLE out ERROR_VARIABLE out)
  if(NOT status MATCHES "^${status_pattern}$" OR NOT out MATCHES "${output_pattern}")
    message(FATAL_ERROR "${ARGN}\nexited with ${status}; expected '${output_pattern}' in:\n${out}")
  endif()
endfunction()

function(build_project source)
  string(REPLACE "|" ":" prefixes "${PREFIXES}")
  set(ENV{CMAKE_PREFIX_PATH} "${WORK}/moved:${prefixes}:$ENV{CMAKE_PREFIX_PATH}")
  expect(0 "" "${CMAKE_COMMAND}" -S "${source}" -B "${WORK}/build" "-DTorch_DIR=${Torch_DIR}"
    "-Dfmt_DIR=${fmt_DIR}" ${ARGN})
  expect(0 "" "${CMAKE_COMMAND}" --build "${WORK}/build")
endfunction()

# These test how a project finds lovely, so they share the library that is built already. The
# README's program is the one that compiles it in a consumer's build.
function(build_and_run_consumer)
  build_project("${consumer}" "-DLOVELY_LIBRARY=${LIBRARY}" "-DLOVELY_CORE=${CORE}"
    "-DLOVELY_BACKTRACE_LIBRARY=${BACKTRACE}" "-DLOVELY_BACKTRACE_HEADER=${BACKTRACE_HEADER}" ${ARGN})
  expect(0 "tensor.100. i64 x∈.0 .██████████. 99. μ=49.500 σ=29.011" "${WORK}/build/consumer")
endfunction()

function(run_opt_in_targets)
  expect(0 "" "${CMAKE_COMMAND}" --build "${WORK}/build" --target printer)
  expect(0 "^tensor.100. i64 x∈" "${WORK}/build/printer")
  if(CAN_LOAD)
    expect(0 "" "${CMAKE_COMMAND}" --build "${WORK}/build" --target loader)
    expect(0 "weight +.2, 3. float32" "${WORK}/build/loader" "${WORK}/saved.safetensors")
  endif()
endfunction()

# Sets `result` to the README's first block in this language.
function(readme_block result language)
  file(READ "${SOURCE}/README.md" readme)
  if(NOT readme MATCHES "```${language}\n([^`]*)```")
    message(FATAL_ERROR "the README has no ${language} block")
  endif()
  set(${result} "${CMAKE_MATCH_1}" PARENT_SCOPE)
endfunction()

# Stand-ins with the layout and the targets of the real things, for the provisioning routes.
function(write_stand_ins)
  file(WRITE "${WORK}/libtorch/share/cmake/Torch/TorchConfig.cmake" [[
    get_filename_component(TORCH_INSTALL_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
    add_library(torch SHARED IMPORTED)
    set_target_properties(torch PROPERTIES CXX_STANDARD 20
      IMPORTED_LOCATION "${TORCH_INSTALL_PREFIX}/lib/libtorch.so")
  ]])
  file(WRITE "${WORK}/fmt/CMakeLists.txt" [[
    add_library(fmt INTERFACE)
    add_library(fmt::fmt ALIAS fmt)
  ]])
  file(WRITE "${WORK}/catch2/CMakeLists.txt" [[
    add_library(Catch2 INTERFACE)
    add_library(Catch2::Catch2 ALIAS Catch2)
    add_library(Catch2::Catch2WithMain ALIAS Catch2)
  ]])
  file(WRITE "${WORK}/catch2/extras/Catch.cmake" "function(catch_discover_tests)\nendfunction()")
  file(WRITE "${WORK}/json/CMakeLists.txt" [[
    add_library(nlohmann_json INTERFACE)
    add_library(nlohmann_json::nlohmann_json ALIAS nlohmann_json)
  ]])
  file(WRITE "${WORK}/libzip/CMakeLists.txt" [[
    add_library(zip INTERFACE)
    add_library(libzip::zip ALIAS zip)
  ]])
  file(WRITE "${WORK}/cli11/CMakeLists.txt" [[
    add_library(CLI11 INTERFACE)
    add_library(CLI11::CLI11 ALIAS CLI11)
  ]])
  file(WRITE "${WORK}/backtrace/configure" [[
    for flag in "$@"; do case "$flag" in --prefix=*) prefix=${flag#*=};; esac; done
    printf 'install:\n\tcd "%s" && mkdir lib include && touch lib/libbacktrace.a include/backtrace.h\n' "$prefix" > Makefile
  ]])
  foreach(name libtorch fmt catch2 json libzip cli11 backtrace)
    expect(0 "" "${CMAKE_COMMAND}" -E chdir "${WORK}"
      "${CMAKE_COMMAND}" -E tar cf ${name}.zip --format=zip ${name})
    string(TOUPPER ${name} upper)
    set(ENV{LOVELY_${upper}_URL} "file://${WORK}/${name}.zip")
  endforeach()
endfunction()

function(write_program name text)
  file(WRITE "${WORK}/${name}" "#!/bin/sh\n${text}\n")
  file(CHMOD "${WORK}/${name}" PERMISSIONS OWNER_READ OWNER_EXECUTE)
endfunction()

# Configures as on a machine with no packages, and no Python or conda unless given.
set(bare "${CMAKE_COMMAND}" -B "${WORK}/build" -DLOVELY_PYTHON=OFF -DLOVELY_CONDA=OFF
  "-DCMAKE_FIND_ROOT_PATH=${WORK}" -DCMAKE_FIND_ROOT_PATH_MODE_PACKAGE=ONLY
  -DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY)

if(CASE STREQUAL "installed")
  expect(0 "" "${CMAKE_COMMAND}" --install "${BUILD}" --prefix "${WORK}/prefix")
  file(RENAME "${WORK}/prefix" "${WORK}/moved")
  build_and_run_consumer()
  run_opt_in_targets()
  if(NOT EXISTS "${WORK}/moved/include/lovely/python/lovely_record.py")
    message(FATAL_ERROR "the recorder is not installed")
  endif()
elseif(CASE STREQUAL "archive")
  expect(0 "" ${bare} -S "${SOURCE}" -DLOVELY_PACKAGE_ONLY=ON -DLOVELY_LIBTORCH_URL=none)
  expect(0 "" "${CMAKE_CPACK_COMMAND}" --config "${WORK}/build/CPackConfig.cmake" -B "${WORK}")
  file(REMOVE_RECURSE "${WORK}/build")
  file(GLOB archive "${WORK}/lovely-*.tar.gz")
  file(ARCHIVE_EXTRACT INPUT "${archive}" DESTINATION "${WORK}/unpacked")
  file(GLOB prefix "${WORK}/unpacked/lovely-*")
  file(RENAME "${prefix}" "${WORK}/moved")
  build_and_run_consumer()
elseif(CASE STREQUAL "fetch")
  # A repository of its own, so that it has the files as they are now.
  file(COPY "${SOURCE}/CMakeLists.txt" "${SOURCE}/cmake" "${SOURCE}/include"
    DESTINATION "${WORK}/repository")
  set(git git -C "${WORK}/repository" -c user.name=test -c user.email= -c commit.gpgsign=false)
  expect(0 "" ${git} init --initial-branch=main)
  expect(0 "" ${git} add .)
  expect(0 "" ${git} commit --message=lovely)
  build_and_run_consumer("-DLOVELY_URL=file://${WORK}/repository")
  run_opt_in_targets()
  expect(0 "LOVELY_BUILD_EXAMPLES:BOOL=OFF\nLOVELY_BUILD_TESTS:BOOL=OFF"
    "${CMAKE_COMMAND}" -L -N "${WORK}/build")
elseif(CASE STREQUAL "readme")
  readme_block(program cpp)
  readme_block(lines cmake)
  readme_block(expected text)
  file(WRITE "${WORK}/app/main.cpp" "${program}")
  file(WRITE "${WORK}/app/CMakeLists.txt"
    "cmake_minimum_required(VERSION 3.25)\nproject(app CXX)\nadd_executable(app main.cpp)\n${lines}")
  file(COPY "${SOURCE}/CMakeLists.txt" "${SOURCE}/cmake" "${SOURCE}/include"
    DESTINATION "${WORK}/app/lovely")
  # Brackets in a folder's name mean something to a glob.
  file(RENAME "${WORK}/app" "${WORK}/app[1]")
  build_project("${WORK}/app[1]")
  execute_process(COMMAND "${WORK}/build/app" OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  if(NOT output STREQUAL expected)
    message(FATAL_ERROR "the README's program prints:\n${output}")
  endif()
elseif(CASE STREQUAL "std_format")
  build_and_run_consumer("-DLOVELY_SOURCE=${SOURCE}" -DCMAKE_CXX_STANDARD=23)
  expect(0 "" "${CMAKE_COMMAND}" --build "${WORK}/build" --target std_format)
  expect(0 "" "${WORK}/build/std_format")
elseif(CASE STREQUAL "demo_is_quiet")
  string(REPLACE "|" ":" prefixes "${PREFIXES}")
  set(ENV{CMAKE_PREFIX_PATH} "${prefixes}:$ENV{CMAKE_PREFIX_PATH}")
  foreach(preset demo test)
    execute_process(COMMAND "${CMAKE_COMMAND}" -S "${SOURCE}" -B "${WORK}/${preset}" --preset ${preset}
      "-DTorch_DIR=${Torch_DIR}" "-Dfmt_DIR=${fmt_DIR}" -DLOVELY_INSTALL_LOAD_DEPS=OFF
      OUTPUT_VARIABLE out ERROR_VARIABLE out COMMAND_ERROR_IS_FATAL ANY)
    if(out MATCHES "CMake Warning" OR (preset STREQUAL "demo" AND out MATCHES "[Nn]ot found|NOT find|[Ff]ailed"))
      message(FATAL_ERROR "the configure step of ${preset} looks as if it had failed:\n${out}")
    endif()
  endforeach()
elseif(CASE STREQUAL "nothing_behind_a_consumer")
  write_stand_ins()
  expect(1 "TorchConfig.cmake" ${bare} -S "${consumer}" "-DLOVELY_SOURCE=${SOURCE}")
  if(EXISTS "${WORK}/deps")
    message(FATAL_ERROR "a consumer's build installed something")
  endif()
elseif(CASE STREQUAL "load_without_its_dependencies")
  write_stand_ins()
  file(WRITE "${WORK}/libtorch/lib/libtorch.so" "")  # Ninja asks for it before it compiles.
  file(WRITE "${WORK}/app/CMakeLists.txt" "cmake_minimum_required(VERSION 3.25)\nproject(app CXX)
    add_subdirectory(../fmt fmt)\nadd_subdirectory(\"${SOURCE}\" lovely)")
  expect(0 "" ${bare} -S "${WORK}/app" "-DTorch_DIR=${WORK}/libtorch/share/cmake/Torch")
  expect(0 "" "${CMAKE_COMMAND}" --build "${WORK}/build")
  expect("[1-9]" "lovely::load needs nlohmann_json and libzip" "${CMAKE_COMMAND}" --build "${WORK}/build"
    --target lovely_load)
elseif(CASE STREQUAL "python")
  write_stand_ins()
  write_program(python "echo '${WORK}/libtorch/share/cmake'")
  expect(0 "using LibTorch +from [^\n]*/python/libtorch\n" ${bare} -S "${SOURCE}"
    "-DLOVELY_PYTHON=${WORK}/python")
  file(WRITE "${WORK}/libtorch/lib/libtorch_cuda.so" "")
  expect(0 "needs the CUDA toolkit.*using LibTorch +from [^\n]*/deps/libtorch-" ${bare} --fresh
    -S "${SOURCE}" "-DLOVELY_PYTHON=${WORK}/python" -DLOVELY_NVCC=OFF)
elseif(CASE STREQUAL "conda")
  write_stand_ins()
  write_program(broken "exit 1")
  expect(1 "could not[ \n]+install" ${bare} -S "${SOURCE}" "-DLOVELY_CONDA=${WORK}/broken")
  write_program(conda "echo \"$*\" >> '${WORK}/installs' && seq -f 'Linking %g' 100
    mkdir -p \"$4/lib/cmake/fmt\" && cp -r '${WORK}/libtorch/share' \"$4\" && cd \"$4/lib/cmake/fmt\"
    echo 'add_library(fmt::fmt INTERFACE IMPORTED)' > fmt-config.cmake
    echo 'set(PACKAGE_VERSION 12)\nset(PACKAGE_VERSION_COMPATIBLE 1)' > fmt-config-version.cmake")
  expect(0 "installing libtorch=2[^\n]*\n[^\n]*using LibTorch +from [^\n]*/deps/conda-" ${bare}
    -S "${SOURCE}" "-DLOVELY_CONDA=${WORK}/conda" -DLOVELY_BUILD_TESTS=OFF)
  expect(0 "--channel conda-forge libtorch=2.*nlohmann_json=.* libzip=" cat "${WORK}/installs")
elseif(CASE STREQUAL "download")
  write_stand_ins()
  expect(1 "could not download libtorch" ${bare} -S "${SOURCE}"
    "-DLOVELY_LIBTORCH_URL=file://${WORK}/missing.zip")
  expect(1 "no official archive.*pip[ \n]+install[ \n]+torch" ${bare} -S "${SOURCE}" -DLOVELY_LIBTORCH_URL=)
  expect(0 "downloading libtorch.*downloading fmt.*downloading catch2.*building libbacktrace.*downloading json.*leaving out the command, for want of libzip"
    ${bare} -S "${SOURCE}" -ULOVELY_LIBTORCH_URL)
  # With zlib, libzip can be built, and so can the command.
  file(WRITE "${WORK}/zlib/zlib.h" "#define ZLIB_VERSION \"1.3.1\"\n")
  expect(0 "downloading libzip.*downloading cli11" ${bare} -S "${SOURCE}" "-DZLIB_INCLUDE_DIR=${WORK}/zlib")
  expect(0 "LOVELY_BACKTRACE_HEADER:FILEPATH=[^\n]*/deps/libbacktrace-" "${CMAKE_COMMAND}" -L -N "${WORK}/build")
  expect(0 "reports will have no source lines" ${bare} -S "${SOURCE}" --fresh
    "-DLOVELY_BACKTRACE_URL=file://${WORK}/missing.zip")
  file(REMOVE "${WORK}/libtorch.zip" "${WORK}/fmt.zip" "${WORK}/catch2.zip")
  expect(0 "using LibTorch +from [^\n]*/deps/libtorch-" ${bare} -S "${SOURCE}" --fresh)
elseif(CASE STREQUAL "damaged_download")
  write_stand_ins()
  string(RANDOM LENGTH 200000 RANDOM_SEED 1 noise)
  file(WRITE "${WORK}/libtorch/share/noise" "${noise}")
  foreach(format zip gnutar)
    set(flags cf)
    if(format STREQUAL "gnutar")
      set(flags czf)
    endif()
    expect(0 "" "${CMAKE_COMMAND}" -E chdir "${WORK}"
      "${CMAKE_COMMAND}" -E tar ${flags} whole --format=${format} libtorch)
    # Eight bytes are replaced, since a single one may happen to have its new value already.
    foreach(damage "head -c 90000 whole" "head -c 90000 whole && echo damaged && tail -c +90009 whole")
      expect(0 "" "${CMAKE_COMMAND}" -E chdir "${WORK}" sh -c "(${damage}) > damaged")
      expect(1 "cut[ \n]+short[ \n]+or[ \n]+damaged" ${bare} -S "${SOURCE}"
        "-DLOVELY_LIBTORCH_URL=file://${WORK}/damaged")
    endforeach()
  endforeach()
  file(WRITE "${WORK}/hash.cmake"
    "set(LOVELY_KNOWN_ARCHIVES [[file://${WORK}/whole;0123]] CACHE STRING \"\")")
  expect(1 "SHA-256[ \n]+is" ${bare} -S "${SOURCE}" -C "${WORK}/hash.cmake"
    "-DLOVELY_LIBTORCH_URL=file://${WORK}/whole")
  file(GLOB_RECURSE trusted "${WORK}/deps/*.complete")
  if(trusted)
    message(FATAL_ERROR "${trusted} marks a damaged download as complete")
  endif()
elseif(CASE STREQUAL "two_downloads")
  # The slow installer keeps the first configure step busy while the second arrives.
  write_stand_ins()
  write_program(conda "echo $* >> '${WORK}/installs' && sleep 3
    mkdir -p \"$4\" && cp -r '${WORK}/libtorch/share' \"$4\"")
  set(configure ${bare} -S "${SOURCE}" "-DLOVELY_CONDA=${WORK}/conda" -DLOVELY_BUILD_TESTS=OFF
    --log-level=ERROR)
  string(REPLACE "${WORK}/build" "${WORK}/second" second "${configure}")
  # The two commands form a pipe, to which the first must not write once the second has ended.
  set(silently sh -c [["$@" > /dev/null]] sh)
  execute_process(COMMAND ${silently} ${configure} COMMAND ${second} OUTPUT_QUIET ERROR_QUIET)
  file(STRINGS "${WORK}/installs" installs REGEX libtorch=)
  list(LENGTH installs count)
  if(NOT count EQUAL 1)
    message(FATAL_ERROR "LibTorch was installed ${count} times into one folder")
  endif()
  file(REMOVE_RECURSE "${WORK}/build" "${WORK}/second")
  list(APPEND configure -DLOVELY_CONDA=OFF -DLOVELY_BUILD_EXAMPLES=OFF)
  list(APPEND second -DLOVELY_CONDA=OFF -DLOVELY_BUILD_EXAMPLES=OFF)
  execute_process(COMMAND ${silently} ${configure} COMMAND ${second} OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)
elseif(CASE STREQUAL "stalled_download")
  expect(1 "could not download libtorch.*[Tt]imeout" "${PYTHON}"
    "${CMAKE_CURRENT_LIST_DIR}/silent_server.py" ${bare} -S "${SOURCE}" -DLOVELY_DOWNLOAD_PATIENCE=1)
elseif(CASE STREQUAL "archives_by_system")
  function(expect_url is_apple processor pattern)
    set(CMAKE_HOST_APPLE ${is_apple})
    string(COMPARE EQUAL ${is_apple} 0 CMAKE_HOST_LINUX)
    set(CMAKE_HOST_SYSTEM_PROCESSOR ${processor})
    unset(ENV{LOVELY_LIBTORCH_URL})
    include("${SOURCE}/cmake/Dependencies.cmake")
    if(NOT "${LOVELY_LIBTORCH_URL}" MATCHES "${pattern}")
      message(FATAL_ERROR "${processor} gets '${LOVELY_LIBTORCH_URL}'")
    endif()
  endfunction()
  expect_url(1 x86_64 "macos-x86_64")
  expect_url(1 arm64 "macos-arm64")
  expect_url(0 x86_64 "shared-with-deps")
  expect_url(0 aarch64 "^$")
elseif(CASE STREQUAL "bundle")
  # The program needs one library under two names, as LibTorch needs OpenBLAS.
  file(WRITE "${WORK}/deps/empty.cpp" "")
  file(WRITE "${WORK}/main.cpp" "int main() {}")
  foreach(name liba.so.1 libb.so.1)
    expect(0 "" "${COMPILER}" -shared "${WORK}/deps/empty.cpp" -Wl,-soname,${name} -o "${WORK}/deps/${name}")
  endforeach()
  set(program "${WORK}/program")
  expect(0 "" "${COMPILER}" "${WORK}/main.cpp" -Wl,--no-as-needed "${WORK}/deps/liba.so.1" "${WORK}/deps/libb.so.1"
    "-Wl,-rpath,${WORK}/deps:${WORK}/prefix/lib/lovely" -o "${program}")
  file(CREATE_LINK liba.so.1 "${WORK}/deps/libb.so.1" SYMBOLIC)
  set(passing_folders "${WORK}/deps")
  set(CMAKE_INSTALL_PREFIX "${WORK}/prefix")
  file(MAKE_DIRECTORY "${WORK}/prefix/lib/lovely")
  include("${SOURCE}/tools/bundle.cmake")
  file(REMOVE_RECURSE "${WORK}/deps")
  expect(0 "" "${program}")
else()
  message(FATAL_ERROR "unknown case ${CASE}")
endif()
