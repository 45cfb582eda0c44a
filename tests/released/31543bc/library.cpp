// Compile-once mode, as a project without lovely's CMake target sets it up.
#include <lovely/implementation.hpp>
