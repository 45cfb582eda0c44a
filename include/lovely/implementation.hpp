// Compile-once mode: define LOVELY_COMPILED everywhere, and make this header the only include of
// one source file. With CMake, link lovely::compiled instead.
#pragma once

#if defined(LOVELY_DEFINITIONS)
#error "include lovely/implementation.hpp before any other lovely header"
#endif

#define LOVELY_IMPLEMENTATION

#include "lovely/audit.hpp"
#include "lovely/check.hpp"
#include "lovely/compare.hpp"
#include "lovely/divergence.hpp"
#include "lovely/graph.hpp"
#include "lovely/image.hpp"
#include "lovely/layers.hpp"
#include "lovely/lovely.hpp"
#include "lovely/memory.hpp"
#include "lovely/plot.hpp"
#include "lovely/record.hpp"
#include "lovely/save.hpp"
#include "lovely/shards.hpp"
#include "lovely/table.hpp"
#include "lovely/trace.hpp"
#include "lovely/watch.hpp"
