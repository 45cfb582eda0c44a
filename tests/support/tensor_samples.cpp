#include "support/tensor_samples.hpp"

#include <ATen/ops/from_blob.h>

namespace lovely::test {
namespace {

template <class T>
at::Tensor tensor_of(std::vector<T> values, at::ScalarType dtype) {
  const auto bytes = static_cast<int64_t>(values.size() * sizeof(T));
  return at::from_blob(values.data(), {bytes}, at::kByte).clone().view(dtype);
}

template <class Signed>
at::Tensor integer_tensor(at::ScalarType dtype, int recipe, size_t count, Random& random) {
  if (c10::toString(dtype)[0] != 'U' && dtype != at::kByte) {
    return tensor_of(sample<Signed>(recipe, count, random), dtype);
  }
  return tensor_of(sample<std::make_unsigned_t<Signed>>(recipe, count, random), dtype);
}

}  // namespace

std::optional<at::ScalarType> find_dtype(const std::string& enumerator) {
  for (int i = 0; i < static_cast<int>(at::ScalarType::Undefined); ++i) {
    const auto dtype = static_cast<at::ScalarType>(i);
    if (enumerator == c10::toString(dtype)) return dtype;
  }
  return std::nullopt;
}

std::vector<at::ScalarType> real_dtypes() {
  std::vector<at::ScalarType> dtypes;
  for (const char* name :
       {"Double", "Float", "Half", "BFloat16", "Float8_e4m3fn", "Float8_e4m3fnuz", "Float8_e5m2",
        "Float8_e5m2fnuz", "Float8_e8m0fnu", "Char", "Short", "Int", "Long", "Byte", "UInt16",
        "UInt32", "UInt64", "Bool"}) {
    if (const auto dtype = find_dtype(name)) dtypes.push_back(*dtype);
  }
  return dtypes;
}

at::Tensor sample_tensor(at::ScalarType dtype, int recipe, size_t count, Random& random) {
  const size_t size = c10::elementSize(dtype);
  if (dtype == at::kDouble) return tensor_of(sample<double>(recipe, count, random), dtype);
  if (dtype == at::kBool) return sample_tensor(at::kByte, recipe, count, random).remainder(2).eq(1);
  // Half of the narrow floats are patterns of bits, which reach their own extremes.
  if (dtype == at::kFloat || (at::isFloatingType(dtype) && pick(random, 2) == 0)) {
    return tensor_of(sample<float>(recipe, count, random), at::kFloat).to(dtype);
  }
  if (size == 1) return integer_tensor<int8_t>(dtype, recipe, count, random);
  if (size == 2) return integer_tensor<int16_t>(dtype, recipe, count, random);
  if (size == 4) return integer_tensor<int32_t>(dtype, recipe, count, random);
  return integer_tensor<int64_t>(dtype, recipe, count, random);
}

at::Tensor random_view(const at::Tensor& flat, Random& random) {
  const int64_t count = flat.numel();
  const auto columns = std::min(count, 1 + static_cast<int64_t>(pick(random, 37)));
  const at::Tensor matrix =
      flat.narrow(0, count % columns, count / columns * columns).view({count / columns, columns});
  switch (pick(random, 7)) {
    case 0:
      return matrix.t();
    case 1:
      return flat.slice(0, 0, count, 1 + columns % 3);
    case 2:
      return matrix.narrow(1, columns / 3, columns - columns / 3);
    case 3:
      return matrix.unsqueeze(1).expand({-1, 3, -1});
    case 4:
      return flat.unfold(0, columns, columns / 2 + 1);
    case 5:
      return matrix.slice(1, 0, columns, 2).unsqueeze(0).permute({2, 0, 1});
    default:
      return flat;
  }
}

std::vector<Exact> exact_values(const at::Tensor& t) {
  if (t.is_floating_point()) {
    const at::Tensor wide = t.detach().to(at::kDouble).resolve_neg().contiguous();
    return {wide.data_ptr<double>(), wide.data_ptr<double>() + wide.numel()};
  }
  const bool uint64 = t.scalar_type() == find_dtype("UInt64");
  const at::Tensor wide = (uint64 ? t.view(at::kLong) : t.to(at::kLong)).resolve_neg().contiguous();
  const auto* data = wide.data_ptr<int64_t>();
  if (!uint64) return {data, data + wide.numel()};
  const auto* unsigned_data = reinterpret_cast<const uint64_t*>(data);
  return {unsigned_data, unsigned_data + wide.numel()};
}

std::string differences(const Summary& summary, const at::Tensor& expected, Tolerances tolerances) {
  if (!summary.stats) return "no statistics: " + summary.reason;
  return differences(*summary.stats, exact_values(expected), tolerances);
}

Tolerances aten_tolerances(const at::Tensor& t) {
  return t.is_floating_point() && t.scalar_type() != at::kDouble ? kLoose : kTight;
}

}  // namespace lovely::test
