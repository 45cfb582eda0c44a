# Installs the libraries that `program` takes from the `passing_folders`, so that the command still
# runs when those are gone. They are hard links where the file system allows, since LibTorch is large.
cmake_policy(VERSION 3.25)

function(lovely_bundle)
  execute_process(COMMAND ldd "${program}" OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "=> /[^\n]* \\(0x" libraries "${listing}")
  list(TRANSFORM libraries REPLACE "^=> (.*) \\(0x$" "\\1")
  foreach(library IN LISTS libraries)
    # MKL opens the kernels for the processor by itself.
    if(library MATCHES "^(.*)/libmkl_core")
      string(REGEX REPLACE "[][*?]" "[\\0]" folder "${CMAKE_MATCH_1}")
      file(GLOB kernels "${folder}/libmkl_def.so.*" "${folder}/libmkl_mc*.so.*" "${folder}/libmkl_avx*.so.*"
        "${folder}/libmkl_vml_*.so.*")
      list(APPEND libraries ${kernels})
    endif()
  endforeach()
  foreach(library IN LISTS libraries)
    file(REAL_PATH "${library}" real)
    cmake_path(GET library FILENAME name)
    set(installed "${CMAKE_INSTALL_PREFIX}/lib/lovely/${name}")
    # One from an earlier installation would hide the right library.
    file(REMOVE "$ENV{DESTDIR}${installed}")
    foreach(folder IN LISTS passing_folders)
      file(REAL_PATH "${folder}" folder)
      cmake_path(IS_PREFIX folder "${real}" is_passing)
      if(is_passing)
        file(CREATE_LINK "${real}" "$ENV{DESTDIR}${installed}" COPY_ON_ERROR)
        list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${installed}")
        break()
      endif()
    endforeach()
  endforeach()
  set(CMAKE_INSTALL_MANIFEST_FILES "${CMAKE_INSTALL_MANIFEST_FILES}" PARENT_SCOPE)
endfunction()

lovely_bundle()
