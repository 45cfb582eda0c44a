# The installed package holds headers and CMake files only, so it fits any LibTorch.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(lovely_config_dir "${CMAKE_INSTALL_DATADIR}/cmake/lovely")
configure_package_config_file(cmake/lovelyConfig.cmake.in lovelyConfig.cmake
  INSTALL_DESTINATION "${lovely_config_dir}" PATH_VARS CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(lovelyConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)

install(DIRECTORY include/lovely TYPE INCLUDE PATTERN __pycache__ EXCLUDE)
install(FILES cmake/lovelyTargets.cmake "${PROJECT_BINARY_DIR}/lovelyConfig.cmake"
  "${PROJECT_BINARY_DIR}/lovelyConfigVersion.cmake" DESTINATION "${lovely_config_dir}")
install(FILES LICENSE TYPE DOC)

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME "lovely-${PROJECT_VERSION}")
set(CPACK_SOURCE_GENERATOR "")
include(CPack)
