// A Summary names its layout, device and dtype in text. Formatters ask here what that text means.
#pragma once

#include <string_view>

#include "lovely/detail/config.hpp"
#include "lovely/detail/numeric/counts.hpp"
#include "lovely/detail/numeric/dtypes.hpp"
#include "lovely/summary.hpp"

LOVELY_BEGIN_DETAIL

/// False if the tensor is undefined, or failed before it told its sizes.
inline bool has_shape(const Summary& summary) { return summary.numel || !summary.shape.empty(); }

inline bool is_strided(const Summary& summary) {
  return summary.layout == std::string_view("strided");
}

inline bool is_nested(const Summary& summary) {
  return summary.layout == std::string_view("nested");
}

inline bool is_on_cpu(const Summary& summary) { return summary.device == std::string_view("cpu"); }

inline int values_per_element(const Summary& summary) {
  const Dtype* dtype = dtype_named(summary.dtype);
  return dtype == nullptr ? 1 : dtype->values_per_element();
}

inline bool has_nan(const Summary& summary) { return summary.stats && has_nan(*summary.stats); }
inline bool has_inf(const Summary& summary) { return summary.stats && has_inf(*summary.stats); }

inline bool has_nan_or_inf(const Summary& summary) {
  return summary.stats && has_nan_or_inf(*summary.stats);
}

inline bool is_all_zeros(const Summary& summary) {
  return summary.stats && is_all_zeros(*summary.stats);
}

LOVELY_END_DETAIL
