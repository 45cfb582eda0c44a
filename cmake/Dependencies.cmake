# The pinned dependencies of lovely's own build. An environment variable overrides each.

function(lovely_setting name default)
  if(DEFINED ${name})
    return()
  elseif(DEFINED ENV{${name}})
    set(${name} "$ENV{${name}}" PARENT_SCOPE)
  else()
    set(${name} "${default}" PARENT_SCOPE)
  endif()
endfunction()

lovely_setting(LOVELY_DEPS_DIR "${PROJECT_SOURCE_DIR}/.deps")

if(CMAKE_HOST_LINUX AND CMAKE_HOST_SYSTEM_PROCESSOR STREQUAL "x86_64")
  lovely_setting(LOVELY_CONDA_LIBTORCH "libtorch=2.14.1=cpu_mkl*")
  lovely_setting(LOVELY_LIBTORCH_URL
    "https://download.pytorch.org/libtorch/cpu/libtorch-shared-with-deps-2.14.1%2Bcpu.zip")
elseif(CMAKE_HOST_APPLE AND CMAKE_HOST_SYSTEM_PROCESSOR STREQUAL "x86_64")
  # This was the last release for Intel Macs.
  lovely_setting(LOVELY_LIBTORCH_URL
    "https://download.pytorch.org/libtorch/cpu/libtorch-macos-x86_64-2.2.2.zip")
elseif(CMAKE_HOST_APPLE)
  lovely_setting(LOVELY_LIBTORCH_URL
    "https://download.pytorch.org/libtorch/cpu/libtorch-macos-arm64-2.14.1.zip")
endif()
lovely_setting(LOVELY_CONDA_LIBTORCH "libtorch=2.14.1=cpu_generic*")
lovely_setting(LOVELY_LIBTORCH_URL "")  # Other systems have no official archive.

# Seconds for which a server may send nothing.
lovely_setting(LOVELY_DOWNLOAD_PATIENCE 60)

# Addresses and their SHA-256 in turns. The hashes are those in conda-forge's recipes. Any other
# archive, LibTorch's among them, is held to its own checksums.
function(lovely_known_archive name url sha256)
  lovely_setting(${name} "${url}")
  set(${name} "${${name}}" PARENT_SCOPE)
  set(LOVELY_KNOWN_ARCHIVES ${LOVELY_KNOWN_ARCHIVES} "${url}" ${sha256} PARENT_SCOPE)
endfunction()

lovely_setting(LOVELY_CONDA_FMT "fmt=12.1.0")
lovely_known_archive(LOVELY_FMT_URL "https://github.com/fmtlib/fmt/archive/12.1.0.tar.gz"
  ea7de4299689e12b6dddd392f9896f08fb0777ac7168897a244a6d6085043fea)

lovely_setting(LOVELY_CONDA_CATCH2 "catch2=3.16.0")
lovely_known_archive(LOVELY_CATCH2_URL "https://github.com/catchorg/Catch2/archive/v3.16.0.tar.gz"
  0957cae5821b17ce07f0833aaa52b5137643a8382203221f363a8303c109af34)

lovely_setting(LOVELY_CONDA_NLOHMANN_JSON "nlohmann_json=3.12.0")
lovely_known_archive(LOVELY_JSON_URL "https://github.com/nlohmann/json/archive/v3.12.0.tar.gz"
  4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187)

lovely_setting(LOVELY_CONDA_LIBZIP "libzip=1.12.1")
lovely_known_archive(LOVELY_LIBZIP_URL "https://libzip.org/download/libzip-1.12.1.tar.gz"
  3b66fe92cbc768d8d4d16e1427bfb7399e15d9c2795c2fc482e7b30a6332a422)

lovely_setting(LOVELY_CONDA_CLI11 "cli11=2.7.2")
lovely_known_archive(LOVELY_CLI11_URL "https://github.com/CLIUtils/CLI11/archive/v2.7.2.tar.gz"
  46eef3101da70852ec7af026e09d485ccee81813331c8c6052d39344443b83da)

# It has no releases, so this is a commit.
lovely_setting(LOVELY_BACKTRACE_URL
  "https://github.com/ianlancetaylor/libbacktrace/archive/793921876c981ce49759114d7bb89bb89b2d3a2d.tar.gz")
