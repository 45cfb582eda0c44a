// summarize, describe and the tensor helpers.
#pragma once

#include "lovely/dbg.hpp"
#include "lovely/describe.hpp"
#include "lovely/device_memory.hpp"
#include "lovely/repr.hpp"
#include "lovely/summarize.hpp"
#include "lovely/to_vector.hpp"
