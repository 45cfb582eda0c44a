// The text of the fused kernels, in the order in which its parts depend on each other.
// clang-format off
#include "lovely/detail/reduce/cuda/kernels/read.inc"
#include "lovely/detail/reduce/cuda/kernels/scan.inc"
#include "lovely/detail/reduce/cuda/kernels/count.inc"
// clang-format on
