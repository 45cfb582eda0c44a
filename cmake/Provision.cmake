# Finds or installs what lovely's own build needs. docs/maintaining.md gives the order.
include("${CMAKE_CURRENT_LIST_DIR}/Dependencies.cmake")

find_program(LOVELY_CONDA NAMES micromamba mamba conda DOC "Installs missing dependencies")

# Sets `folder` to the place of a dependency, which is named after the other arguments. Two configure
# steps can share it, so the second waits for the first, until the function that calls this returns.
macro(lovely_claim_folder folder name)
  string(MD5 digest "${ARGN}")
  string(SUBSTRING "${digest}" 0 8 digest)
  set(${folder} "${LOVELY_DEPS_DIR}/${name}-${digest}")
  if(NOT EXISTS "${${folder}}/.complete")
    file(LOCK "${${folder}}.lock" GUARD FUNCTION TIMEOUT 3600)
  endif()
endmacro()

# Installs conda-forge packages once, into a prefix named after them, and searches there.
function(lovely_conda_install)
  lovely_claim_folder(prefix conda ${ARGN})
  if(NOT EXISTS "${prefix}/.complete")
    list(JOIN ARGN " " packages)
    message(STATUS "lovely: installing ${packages} from conda-forge into ${prefix}, "
      "which can take a few minutes")
    file(REMOVE_RECURSE "${prefix}")
    # It prints a hundred lines and routine warnings, which are shown only if it fails.
    execute_process(
      COMMAND "${LOVELY_CONDA}" create --yes --prefix "${prefix}" --override-channels
              --channel conda-forge ${ARGN}
      RESULT_VARIABLE failed OUTPUT_VARIABLE errors ERROR_VARIABLE errors TIMEOUT 3000)
    if(failed)
      message(FATAL_ERROR "lovely: ${LOVELY_CONDA} could not install ${packages}. To use a "
        "LibTorch of your own, set the environment variable CMAKE_PREFIX_PATH to its folder.\n"
        "${errors}")
    endif()
    file(TOUCH "${prefix}/.complete")
  endif()
  set(CMAKE_PREFIX_PATH ${CMAKE_PREFIX_PATH} "${prefix}" PARENT_SCOPE)
endfunction()

# Downloads an archive and unpacks it in `destination`. Sets `failure` to what went wrong, or to "".
function(lovely_fetch url destination failure)
  set(archive "${destination}/archive")
  file(DOWNLOAD "${url}" "${archive}" TLS_VERIFY ON STATUS status
    INACTIVITY_TIMEOUT ${LOVELY_DOWNLOAD_PATIENCE} TIMEOUT 3000)
  list(POP_FRONT status failed)
  if(failed)
    set(${failure} "${status}" PARENT_SCOPE)
    return()
  endif()
  file(SHA256 "${archive}" found)
  list(FIND LOVELY_KNOWN_ARCHIVES "${url}" place)
  if(place GREATER -1)
    math(EXPR place "${place} + 1")
    list(GET LOVELY_KNOWN_ARCHIVES ${place} published)
    if(NOT found STREQUAL published)
      set(${failure} "its SHA-256 is ${found}, not ${published}" PARENT_SCOPE)
      return()
    endif()
  endif()
  # CMake reports a cut archive or a wrong checksum only on its error stream, and skips gzip's.
  file(MAKE_DIRECTORY "${destination}/unpacked")
  execute_process(COMMAND "${CMAKE_COMMAND}" -E tar xf ../archive
    WORKING_DIRECTORY "${destination}/unpacked" RESULT_VARIABLE failed ERROR_VARIABLE errors)
  file(READ "${archive}" magic LIMIT 2 HEX)
  if(NOT failed AND NOT errors AND place EQUAL -1 AND magic STREQUAL "1f8b")
    execute_process(COMMAND gzip -t INPUT_FILE "${archive}" RESULT_VARIABLE failed ERROR_VARIABLE errors)
  endif()
  file(REMOVE "${archive}")
  set(${failure} "" PARENT_SCOPE)
  if(failed OR errors)
    set(${failure} "it is cut short or damaged: ${errors}" PARENT_SCOPE)
  endif()
endfunction()

# Downloads and unpacks an archive once, and sets `folder` to its one top-level folder.
function(lovely_download name url folder)
  lovely_claim_folder(destination ${name} "${url}")
  if(NOT EXISTS "${destination}/.complete")
    message(STATUS "lovely: downloading ${name} from ${url} into ${destination}")
    file(REMOVE_RECURSE "${destination}")
    lovely_fetch("${url}" "${destination}" failure)
    if(failure)
      file(REMOVE_RECURSE "${destination}")
      message(FATAL_ERROR "lovely: could not download ${name} from '${url}': ${failure}. Install "
        "it, and add its folder to the environment variable CMAKE_PREFIX_PATH.")
    endif()
    file(TOUCH "${destination}/.complete")
  endif()
  file(GLOB top LIST_DIRECTORIES true "${destination}/unpacked/*")
  set(${folder} "${top}" PARENT_SCOPE)
endfunction()

macro(lovely_build_from_source name url)
  lovely_download(${name} "${url}" lovely_source)
  add_subdirectory("${lovely_source}" "${CMAKE_BINARY_DIR}/deps/${name}" EXCLUDE_FROM_ALL SYSTEM)
endmacro()

# Reports only lack their source lines without it, so a failure does not stop the build.
function(lovely_install_backtrace)
  lovely_claim_folder(prefix libbacktrace "${LOVELY_BACKTRACE_URL}")
  if(NOT EXISTS "${prefix}/.complete")
    message(STATUS "lovely: building libbacktrace from ${LOVELY_BACKTRACE_URL} in ${prefix}")
    file(REMOVE_RECURSE "${prefix}")
    lovely_fetch("${LOVELY_BACKTRACE_URL}" "${prefix}" failure)
    if(NOT failure)
      execute_process(
        COMMAND sh -c [[cd unpacked/* && sh ./configure --with-pic --disable-shared --prefix="$0" --libdir="$0/lib" && make install]]
                "${prefix}"
        WORKING_DIRECTORY "${prefix}" RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE errors)
      if(failed)
        set(failure "${failed} ${errors}")
      endif()
    endif()
    if(failure)
      message(STATUS "lovely: reports will have no source lines, for want of libbacktrace: ${failure}")
      return()
    endif()
    file(TOUCH "${prefix}/.complete")
  endif()
  set(CMAKE_PREFIX_PATH ${CMAKE_PREFIX_PATH} "${prefix}" PARENT_SCOPE)
endfunction()

# LibTorch's CMake files warn about GPU architectures and a missing libkineto, even when asked to be
# quiet. This build needs neither, so only errors are shown; `--log-level=STATUS` shows the rest.
macro(lovely_find_torch mode)
  set(CMAKE_MESSAGE_LOG_LEVEL ERROR)
  find_package(Torch ${mode})
  unset(CMAKE_MESSAGE_LOG_LEVEL)
endmacro()

macro(lovely_find_torch_in_python)
  find_program(LOVELY_PYTHON NAMES python3 python DOC "The Python whose PyTorch is used")
  if(LOVELY_PYTHON)
    execute_process(
      COMMAND "${LOVELY_PYTHON}" -c "import torch; print(torch.utils.cmake_prefix_path)"
      OUTPUT_VARIABLE lovely_torch_prefix OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    # The CMake files of a CUDA wheel stop the configure step if there is no CUDA toolkit.
    find_program(LOVELY_NVCC nvcc HINTS ENV CUDA_PATH ENV CUDA_HOME ENV CUDAToolkit_ROOT
      PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES bin DOC "Tells that a CUDA toolkit is there")
    if(EXISTS "${lovely_torch_prefix}/../../lib/libtorch_cuda.so" AND NOT LOVELY_NVCC)
      message(STATUS "lovely: passing over Python's PyTorch, which needs the CUDA toolkit")
    elseif(lovely_torch_prefix)
      list(APPEND CMAKE_PREFIX_PATH "${lovely_torch_prefix}")
      lovely_find_torch(QUIET)
    endif()
  endif()
endmacro()

# A second configure finds Torch_DIR in the cache, and needs the same search path for the rest.
list(APPEND CMAKE_PREFIX_PATH ${LOVELY_PROVISIONED})
set(lovely_given_prefixes "${CMAKE_PREFIX_PATH}")

lovely_find_torch(QUIET)
if(NOT Torch_FOUND)
  lovely_find_torch_in_python()
endif()
if(NOT Torch_FOUND)
  if(LOVELY_CONDA)
    lovely_conda_install("${LOVELY_CONDA_LIBTORCH}" "${LOVELY_CONDA_FMT}" "${LOVELY_CONDA_CATCH2}")
  elseif(NOT LOVELY_LIBTORCH_URL)
    message(FATAL_ERROR "lovely: there is no official archive of LibTorch for "
      "${CMAKE_HOST_SYSTEM_NAME} on ${CMAKE_HOST_SYSTEM_PROCESSOR}. Run `pip install torch`, or "
      "install micromamba, or set the environment variable CMAKE_PREFIX_PATH to a LibTorch.")
  else()
    lovely_download(libtorch "${LOVELY_LIBTORCH_URL}" lovely_torch_prefix)
    list(APPEND CMAKE_PREFIX_PATH "${lovely_torch_prefix}")
  endif()
  lovely_find_torch(REQUIRED)
endif()
message(STATUS "lovely: using LibTorch ${Torch_VERSION} from ${TORCH_INSTALL_PREFIX}")

# Prebuilt libraries cannot serve a LibTorch with the old string ABI.
if(TORCH_CXX_FLAGS MATCHES "_GLIBCXX_USE_CXX11_ABI=0")
  add_compile_definitions(_GLIBCXX_USE_CXX11_ABI=0)
else()
  find_package(fmt 9 QUIET)
  if(LOVELY_BUILD_TESTS)
    find_package(Catch2 3.3 QUIET)
  endif()
  # Only what is missing: the headers of a second fmt would hide those of the first.
  set(lovely_missing "")
  if(NOT fmt_FOUND)
    list(APPEND lovely_missing "${LOVELY_CONDA_FMT}")
  endif()
  if(LOVELY_BUILD_TESTS AND NOT Catch2_FOUND)
    list(APPEND lovely_missing "${LOVELY_CONDA_CATCH2}")
  endif()
  if(LOVELY_CONDA AND lovely_missing)
    lovely_conda_install(${lovely_missing})
    find_package(fmt REQUIRED)
    find_package(Catch2 3.3 QUIET)
  endif()
endif()
if(NOT TARGET fmt::fmt)
  set(CMAKE_POSITION_INDEPENDENT_CODE ON)
  lovely_build_from_source(fmt "${LOVELY_FMT_URL}")
endif()
if(LOVELY_BUILD_TESTS AND NOT TARGET Catch2::Catch2WithMain)
  lovely_build_from_source(catch2 "${LOVELY_CATCH2_URL}")
  list(APPEND CMAKE_MODULE_PATH "${lovely_source}/extras")
endif()

# Debian's and Ubuntu's GCC have libbacktrace, but conda-forge has no package of it.
lovely_find_backtrace(lovely_has_backtrace)
if(NOT lovely_has_backtrace AND LOVELY_BACKTRACE_URL)
  lovely_install_backtrace()
endif()

lovely_find_load_dependencies(lovely_missing)
if(lovely_missing AND LOVELY_INSTALL_LOAD_DEPS)
  if(LOVELY_CONDA)
    list(TRANSFORM lovely_missing REPLACE nlohmann_json "${LOVELY_CONDA_NLOHMANN_JSON}")
    list(TRANSFORM lovely_missing REPLACE libzip "${LOVELY_CONDA_LIBZIP}")
    lovely_conda_install(${lovely_missing})
  else()
    if("nlohmann_json" IN_LIST lovely_missing)
      lovely_build_from_source(json "${LOVELY_JSON_URL}")
    endif()
    # libzip cannot be built without zlib.
    find_package(ZLIB QUIET)
    if("libzip" IN_LIST lovely_missing AND ZLIB_FOUND)
      block()
        set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
        set(CMAKE_POSITION_INDEPENDENT_CODE ON)
        foreach(part SHARED_LIBS TOOLS REGRESS OSSFUZZ EXAMPLES DOC)
          set(BUILD_${part} OFF)
        endforeach()
        set(LIBZIP_DO_INSTALL OFF)
        lovely_build_from_source(libzip "${LOVELY_LIBZIP_URL}")
      endblock()
    endif()
  endif()
endif()

lovely_find_load_dependencies(lovely_missing)
if(LOVELY_BUILD_COMMAND AND NOT lovely_missing)
  find_package(CLI11 2.6 QUIET)
  if(NOT CLI11_FOUND AND LOVELY_CONDA)
    lovely_conda_install("${LOVELY_CONDA_CLI11}")
    find_package(CLI11 REQUIRED)
  elseif(NOT CLI11_FOUND)
    lovely_build_from_source(cli11 "${LOVELY_CLI11_URL}")
  endif()
endif()

set(lovely_new_prefixes "${CMAKE_PREFIX_PATH}")
list(REMOVE_ITEM lovely_new_prefixes ${lovely_given_prefixes} "")
set(LOVELY_PROVISIONED ${LOVELY_PROVISIONED} ${lovely_new_prefixes} CACHE INTERNAL "")
