// Compiles once only the features that train.cpp uses, so that the demo is built sooner than it
// would be with all of lovely::compiled.
#define LOVELY_IMPLEMENTATION
#include <lovely/summarize.hpp>
#include <lovely/watch.hpp>
