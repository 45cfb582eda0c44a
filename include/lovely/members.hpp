// The hook that lets lovely find the tensors in a struct of your own.
#pragma once

#include "lovely/version.hpp"

namespace lovely {

/// Specialise it with a `list` of names and member pointers. Members may nest like any other value.
///
///     template <>
///     struct lovely::Members<Batch> {
///       static constexpr std::tuple list{std::pair{"tokens", &Batch::tokens},
///                                        std::pair{"mask", &Batch::mask}};
///     };
///
/// cast_to_device copies the struct, and then assigns to the listed members.
template <class T>
struct Members {};

}  // namespace lovely
