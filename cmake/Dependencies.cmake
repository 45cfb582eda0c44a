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

lovely_setting(LOVELY_CONDA_FMT "fmt=12.1.0")
lovely_setting(LOVELY_FMT_URL "https://github.com/fmtlib/fmt/archive/refs/tags/12.1.0.tar.gz")

lovely_setting(LOVELY_CONDA_CATCH2 "catch2=3.16.0")
lovely_setting(LOVELY_CATCH2_URL
  "https://github.com/catchorg/Catch2/archive/refs/tags/v3.16.0.tar.gz")

lovely_setting(LOVELY_CONDA_NLOHMANN_JSON "nlohmann_json=3.12.0")
lovely_setting(LOVELY_JSON_URL "https://github.com/nlohmann/json/releases/download/v3.12.0/json.tar.xz")

lovely_setting(LOVELY_CONDA_LIBZIP "libzip=1.12.1")
lovely_setting(LOVELY_LIBZIP_URL "https://github.com/nih-at/libzip/archive/refs/tags/v1.11.4.tar.gz")
