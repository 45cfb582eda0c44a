// A second file with this header must not define anything twice.
#include "lovely/print.hpp"
