// Seeded data of the shapes that break statistics.
#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

namespace lovely::test {

using Random = std::mt19937_64;

/// A number from 0 to `count` - 1.
inline size_t pick(Random& random, size_t count) { return random() % count; }

inline constexpr int kRecipes = 14;

/// `count` values by one of the recipes. T is float, double, or an integer of any width.
template <class T>
std::vector<T> sample(int recipe, size_t count, Random& random);

/// Mostly short and odd; sometimes past a block, rarely past a task.
size_t awkward_length(Random& random);

}  // namespace lovely::test
