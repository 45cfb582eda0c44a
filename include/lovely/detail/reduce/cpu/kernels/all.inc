// The vector kernels. Each instruction set includes this text in its own namespace, after defining
// LOVELY_TARGET, Vec<T> and the operations that baseline.hpp lists. Templates cannot serve: a
// function's target attribute cannot depend on a template argument.

// clang-format off
#include "lovely/detail/reduce/cpu/kernels/vectors.inc"
#include "lovely/detail/reduce/cpu/kernels/scan.inc"
#include "lovely/detail/reduce/cpu/kernels/count.inc"
#include "lovely/detail/reduce/cpu/kernels/bytes.inc"
#include "lovely/detail/reduce/cpu/kernels/widen.inc"
#include "lovely/detail/reduce/cpu/kernels/pairs.inc"
#include "lovely/detail/reduce/cpu/kernels/finite.inc"
// clang-format on

template <class Lane>
Kernels lane_kernels(Widen to_lanes = nullptr) {
  Kernels kernels{sizeof(Lane),      scan<Lane, false>, scan<Lane, std::is_floating_point_v<Lane>>,
                  count_edges<Lane>, nullptr,           to_lanes};
  kernels.lane = std::is_floating_point_v<Lane> ? (sizeof(Lane) == 4 ? Scalar::F32 : Scalar::F64)
                 : sizeof(Lane) == 4            ? Scalar::I32
                 : std::is_signed_v<Lane>       ? Scalar::I64
                                                : Scalar::U64;
  kernels.widen_complex64 = widen_complex64;
  add_own_kernels<Lane>(kernels);
  return kernels;
}

/// A float8 has no vector kernels; Float8Reducer counts its bytes instead.
inline Kernels kernels_for(Scalar scalar) {
  switch (scalar) {
    case Scalar::Bool:
      return byte_kernels<Scalar::Bool>();
    case Scalar::U8:
      return byte_kernels<Scalar::U8>();
    case Scalar::I8:
      return byte_kernels<Scalar::I8>();
    case Scalar::U16:
      return lane_kernels<int32_t>(widen<Scalar::U16>);
    case Scalar::I16:
      return lane_kernels<int32_t>(widen<Scalar::I16>);
    case Scalar::I32:
      return lane_kernels<int32_t>();
    case Scalar::U32:
      return lane_kernels<int64_t>(widen<Scalar::U32>);
    case Scalar::I64:
      return lane_kernels<int64_t>();
    case Scalar::U64:
      return lane_kernels<uint64_t>();
    case Scalar::F16:
      return lane_kernels<float>(widen<Scalar::F16>);
    case Scalar::BF16:
      return lane_kernels<float>(widen<Scalar::BF16>);
    case Scalar::F32:
      return lane_kernels<float>();
    case Scalar::F64:
      return lane_kernels<double>();
    case Scalar::E4M3FN:
    case Scalar::E4M3FNUZ:
    case Scalar::E5M2:
    case Scalar::E5M2FNUZ:
    case Scalar::E8M0:
      break;
  }
  return {};
}
