add_library(fast_math SHARED fast_math.cpp)
target_link_libraries(fast_math PRIVATE lovely::lovely test_settings)
target_compile_options(fast_math PRIVATE -O2 -ffast-math -fvisibility=hidden)

add_library(namespaces OBJECT namespaces.cpp)
target_link_libraries(namespaces PRIVATE lovely::lovely test_settings Catch2::Catch2)
lovely_precompile_torch(namespaces)

add_executable(header_only debug.cpp)
target_link_libraries(header_only PRIVATE fast_math namespaces lovely::lovely test_settings
  Catch2::Catch2WithMain $<TARGET_FILE:lovely_compiled> lovely::lovely)
add_dependencies(header_only lovely_compiled)  # Linked as a file, to leave out its macro.
target_compile_options(header_only PRIVATE -O0)
catch_discover_tests(header_only)

if(LOVELY_SANITIZE)
  add_executable(races races.cpp)
  target_link_libraries(races PRIVATE lovely::lovely test_settings)
  target_compile_options(races PRIVATE -fsanitize=thread)
  target_link_options(races PRIVATE -fsanitize=thread)
  add_test(NAME "eight threads under ThreadSanitizer" COMMAND races)
endif()

# Each public header compiles alone. Linking them all shows that none defines a symbol twice.
set(include_dir "${PROJECT_SOURCE_DIR}/include")
file(GLOB headers CONFIGURE_DEPENDS RELATIVE "${include_dir}"
  "${include_dir}/lovely/*.hpp" "${include_dir}/lovely/format/*.hpp")
list(REMOVE_ITEM headers lovely/implementation.hpp)
if(PNG_FOUND)
  target_link_libraries(header_only PRIVATE PNG::PNG)
else()
  list(REMOVE_ITEM headers lovely/png.hpp)
endif()
foreach(header IN LISTS headers)
  set(source "${CMAKE_CURRENT_BINARY_DIR}/alone/${header}.cpp")
  file(CONFIGURE OUTPUT "${source}" CONTENT "#include <${header}>\n")
  target_sources(header_only PRIVATE "${source}")
  if(NOT LOVELY_SANITIZE)  # CI's second build covers header-only mode, which is slow to compile.
    set_source_files_properties("${source}" PROPERTIES COMPILE_DEFINITIONS LOVELY_COMPILED)
  endif()
endforeach()
