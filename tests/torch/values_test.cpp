// repr, describe and to_vector. tests/python compares repr with Python's at large.
#include <fmt/format.h>

#include <complex>

#include "support/tensors.hpp"

namespace lovely::test {
namespace {

TEST_CASE("repr shows what LibTorch's own printer loses") {
  CHECK(repr(torch::tensor({0.01, 0.02})) == "tensor([0.0100, 0.0200])");
  PrintOptions precise;
  precise.precision = 5;
  CHECK(repr(torch::tensor({1.00001, 1.00002}), precise) == "tensor([1.00001, 1.00002])");
  CHECK(repr(at::complex(at::ones({1}), -at::ones({1}))) == "tensor([1.-1.j])");
  CHECK(repr(at::full({1}, int64_t{1234567890123}, at::kLong)) == "tensor([1234567890123])");
  CHECK(repr(at::ones({2}).requires_grad_().exp()) ==
        "tensor([2.7183, 2.7183], grad_fn=<ExpBackward0>)");
  CHECK(repr(at::Tensor()) == "tensor(undefined)");
  precise.linewidth = 0;
  CHECK(error_of([&] { (void)repr(at::ones({1}), precise); }) ==
        "lovely::repr: PrintOptions::linewidth must be at least 1, but got 0");
}

TEST_CASE("repr and plain read only the elements that they show") {
  // 2^40 elements over 8 MiB: reading them all would take hours.
  const at::Tensor huge = at::arange(1 << 21, at::kInt).as_strided({1 << 20, 1 << 20}, {1, 1});
  Options options;
  options.plain = true;
  options.print.edgeitems = 1;
  CHECK(line(huge, options) ==
        "tensor([[      0,  ..., 1048575],\n"
        "        ...,\n"
        "        [1048575,  ..., 2097150]], dtype=torch.int32)");
}

TEST_CASE("describe gives the bytes of the elements and of the storage") {
  CHECK(describe(at::ones({10000}, at::kByte)).logical_bytes == 10000);
  CHECK(describe(at::ones({10000})).logical_bytes == 40000);
  const at::Tensor column = at::ones({100, 100}).requires_grad_().select(1, 7);
  const Description description = describe(column);
  CHECK(description.data_ptr == column.data_ptr());
  const std::string pointer = fmt::format("{}", column.data_ptr());
  CHECK(fmt::format("{}", description) ==
        "shape           [100]\n"
        "strides         [100]\n"
        "storage offset  7\n"
        "dimensions      1\n"
        "count           100\n"
        "dtype           float32\n"
        "element size    4\n"
        "logical bytes   400\n"
        "storage bytes   40000 (39.1 KiB)\n"
        "share in use    1%\n"
        "graph keeps     0 B of saved tensors, in 1 node\n"
        "data pointer    " +
            pointer +
            "\n"
            "device          cpu\n"
            "layout          strided\n"
            "flags           view floating requires_grad");
  CHECK(
      to_json(description) ==
      R"({"version":1,"defined":true,"unreadable_reason":null,"shape":[100],"strides":[100],)"
      R"("storage_offset":7,"dim":1,"numel":100,"dtype":"float32","element_size":4,"logical_bytes":400,)"
      R"("storage_bytes":40000,"storage_share":0.01,"data_ptr":")" +
          pointer +
          R"(","device":"cpu","layout":"strided","memory_format":null,"is_contiguous":false,)"
          R"("is_view":true,"is_pinned":false,"is_conj":false,"is_neg":false,"is_complex":false,)"
          R"("is_floating_point":true,"requires_grad":true,"is_leaf":false,"is_borrowed":false,)"
          R"("graph":{"nodes":1,"saved_bytes":0,"unread_nodes":0}})");
}

TEST_CASE("describe knows formats, flags and other kinds") {
  CHECK(describe(at::ones({2, 3})).memory_format == "contiguous_format");
  CHECK(describe(at::ones({2, 3, 4, 5}).permute({0, 3, 1, 2})).memory_format == "channels_last");
  CHECK(describe(at::ones({2, 3, 4, 5, 6}).permute({0, 4, 1, 2, 3})).memory_format ==
        "channels_last_3d");
  CHECK(describe(at::ones({8}).slice(0, 0, 2).expand({1000, 2})).storage_share == 0.25);
  const at::Tensor conjugate = at::ones({2}, at::kComplexFloat).conj();
  CHECK_THAT(to_string(describe(conjugate)), EndsWith("contiguous view conjugate complex leaf"));
  CHECK(describe(at::imag(conjugate)).is_neg);
  const Description sparse = describe(at::eye(100).to_sparse());
  CHECK(sparse.logical_bytes == 40000);
  CHECK(sparse.storage_bytes == 2000);
  CHECK(!sparse.strides);
  CHECK(!describe(at::ones({2}, at::kMeta)).storage_bytes);
  CHECK(to_string(describe(at::Tensor())) == "tensor undefined");
}

TEST_CASE("to_vector gives logical values in row-major order") {
  const at::Tensor t = at::arange(4).view({2, 2}).t();
  CHECK(to_vector<int>(t) == std::vector<int>{0, 2, 1, 3});
  CHECK(to_vector<int64_t>(at::_neg_view(t)) == std::vector<int64_t>{0, -2, -1, -3});
  CHECK(to_vector<bool>(t) == std::vector<bool>{false, true, true, true});
  CHECK(to_vector<std::complex<float>>(t[1]) == std::vector<std::complex<float>>{1, 3});
  CHECK(static_cast<float>(to_vector<c10::Half>(t).at(1)) == 2);
  CHECK(to_vector<int8_t>(torch::tensor({-128.9, 127.9})) == std::vector<int8_t>{-128, 127});
  CHECK(to_vector<float>(at::full({}, kInf, at::kDouble)).at(0) == kInf);
  CHECK(to_vector<float>(at::empty({0, 3})).empty());
  const at::Tensor large = at::randn({300, 301}).t();
  CHECK(at::from_blob(to_vector<float>(large).data(), {301, 300}).equal(large));
}

TEST_CASE("to_vector refuses what does not fit") {
  CHECK(error_of([] {
          (void)to_vector<uint8_t>(torch::tensor({255, 256}));
        }) == "lovely::to_vector: each value must fit the target type, but element 1 is 256");
  const auto refuses = [](auto type, const at::Tensor& t) {
    return error_of([&] { (void)to_vector<decltype(type)>(t); }).find("must fit") !=
           std::string::npos;
  };
  CHECK(refuses(uint64_t{}, torch::tensor({-1})));
  CHECK(refuses(int64_t{}, at::full({1}, 0x1p63, at::kDouble)));
  CHECK(!refuses(int64_t{}, at::full({1}, -0x1p63, at::kDouble)));
  CHECK(refuses(int{}, at::full({1}, kNan)));
  CHECK(refuses(bool{}, at::full({1}, kNan)));
  CHECK(refuses(float{}, at::ones({1}).expand({int64_t{1} << 62})));
  CHECK(refuses(float{}, at::full({1}, 1e300, at::kDouble)));
  CHECK(refuses(c10::Half{}, torch::tensor({70000})));
  CHECK(refuses(double{}, at::complex(at::ones({1}), at::ones({1}))));
  CHECK(error_of([] { (void)to_vector<float>(at::ones({1}, at::kMeta)); }) ==
        "lovely::to_vector: the tensor must have values to read, but it is on the meta device");
}

TEST_CASE("device_memory is empty where nothing keeps count") {
  CHECK(!device_memory(at::kCPU));
  CHECK(!device_memory(at::kMeta));
  CHECK(!device_memory(at::kXLA));
  CHECK(to_string(DeviceMemory{0, 1024, 3 << 20}) == "allocated=0 B peak=1 KiB reserved=3 MiB");
}

}  // namespace
}  // namespace lovely::test
