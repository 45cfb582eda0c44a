// summarize, describe and the tensor helpers.
#pragma once

#include "lovely/cast.hpp"
#include "lovely/collect.hpp"
#include "lovely/dbg.hpp"
#include "lovely/describe.hpp"
#include "lovely/device_memory.hpp"
#include "lovely/hash.hpp"
#include "lovely/masked.hpp"
#include "lovely/meta_assignment.hpp"
#include "lovely/repr.hpp"
#include "lovely/safe_division.hpp"
#include "lovely/split.hpp"
#include "lovely/summarize.hpp"
#include "lovely/to_vector.hpp"
