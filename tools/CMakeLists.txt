# The `lovely` command. Its parts find each other by their places, which are the same in the build
# folder and under the prefix.
set(home "${PROJECT_BINARY_DIR}/lib/lovely")

add_library(command_request OBJECT request.cpp)
target_include_directories(command_request PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(command_request PRIVATE CLI11::CLI11 PUBLIC lovely_warnings)
target_compile_features(command_request PUBLIC cxx_std_17)

add_executable(lovely_command main.cpp)
target_link_libraries(lovely_command PRIVATE command_request)
set_target_properties(lovely_command PROPERTIES OUTPUT_NAME lovely
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

file(GLOB sources CONFIGURE_DEPENDS files/*.cpp)
add_executable(command_files ${sources})
target_link_libraries(command_files PRIVATE command_request lovely::compiled lovely::load)
set_target_properties(command_files PROPERTIES OUTPUT_NAME lovely-files
  RUNTIME_OUTPUT_DIRECTORY "${home}" UNITY_BUILD ON)

add_library(lovely_agent MODULE preload/agent.cpp)
target_link_libraries(lovely_agent PRIVATE lovely::compiled lovely_warnings)
# It calls the record of a run, which lovely::compiled has already, so it needs the same -O.
target_compile_definitions(lovely_agent PRIVATE LOVELY_PART)
target_link_options(lovely_agent PRIVATE LINKER:--no-undefined
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/preload/agent.map")
set_target_properties(lovely_agent PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${home}")

get_target_property(torch_library torch LOCATION)
cmake_path(REPLACE_FILENAME torch_library libtorch_cpu.so)
set(torch_bytes 0)
if(EXISTS "${torch_library}")
  file(SIZE "${torch_library}" torch_bytes)
endif()
string(REGEX MATCH "^[0-9]+\\.[0-9]+\\.[0-9]+" torch_version "${Torch_VERSION}")
add_library(lovely_run MODULE preload/loader.cpp)
target_compile_definitions(lovely_run PRIVATE "LOVELY_TORCH_VERSION=\"${torch_version}\"" LOVELY_TORCH_BYTES=${torch_bytes})
target_compile_features(lovely_run PRIVATE cxx_std_17)
target_link_libraries(lovely_run PRIVATE lovely_warnings ${CMAKE_DL_LIBS})
# It must not bring in a libstdc++, which could be older than the one that the program needs.
target_compile_options(lovely_run PRIVATE -fno-exceptions -fvisibility=hidden)
target_link_options(lovely_run PRIVATE LINKER:--as-needed)
set_target_properties(lovely_run PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${home}/preload")

foreach(target command_files lovely_agent lovely_run)
  target_compile_options(${target} PRIVATE -O2)
endforeach()
add_dependencies(lovely_command command_files lovely_agent lovely_run)

set_target_properties(command_files lovely_agent PROPERTIES INSTALL_RPATH "$ORIGIN" INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS lovely_command DESTINATION bin)
install(TARGETS command_files lovely_agent DESTINATION lib/lovely)
install(TARGETS lovely_run DESTINATION lib/lovely/preload)
install(CODE "
  set(program [[$<TARGET_FILE:command_files>]])
  set(passing_folders [[${PROJECT_SOURCE_DIR};${PROJECT_BINARY_DIR};${LOVELY_DEPS_DIR}]])")
install(SCRIPT bundle.cmake)

lovely_setting(LOVELY_PREFIX "$ENV{HOME}/.local")
add_custom_target(install_command COMMAND ${lovely_parallel_build} --target lovely_command
  COMMAND "${CMAKE_COMMAND}" --install "${PROJECT_BINARY_DIR}" --prefix "${LOVELY_PREFIX}"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" USES_TERMINAL VERBATIM)
