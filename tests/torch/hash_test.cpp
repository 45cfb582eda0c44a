#include "support/reference_xxhash.hpp"
#include "support/tensors.hpp"

namespace lovely::test {
namespace {

// From Python's xxhash and the layouts in docs/helpers.md. Users store these: never change them.
TEST_CASE("Hash values are pinned") {
  const Warnings beta_features;
  const at::Tensor t = at::arange(6.0);
  CHECK(hash_tensor_data(at::empty({0, 3})) == 0xef46db3751d8e999);
  CHECK(hash_tensor_data(t) == 0xc6b5d45f06894866);
  CHECK(hash(t.view({2, 3})) == 0x851852bc844b6f6e);
  CHECK(hash(t.view({2, 3}).to_sparse_csc()) == 0x851852bc844b6f6e);
  CHECK(hash_tensor_data(at::arange(100)) == 0xaad8c0957d0253a9);
  CHECK(hash(at::arange(100)) == 0xcb53de3f11850f09);
  CHECK(hash(at::ones({}, at::kBool)) == 0x7ec01f3854f95e5d);
  CHECK(hash(at::_nested_tensor_from_tensor_list(t.split_with_sizes({2, 4}))) ==
        0x8756c40fb95cebfd);
  CHECK(hash(at::quantize_per_tensor(t, 0.5, 3, at::kQInt8)) == 0x6e11c0633e53e4bc);
  CHECK(hash(t.view({2, 3}).t().contiguous().t()) == 0x851852bc844b6f6e);
  CHECK(hash(t.view({2, 3}).to_sparse()) == 0x851852bc844b6f6e);
  std::string others;
  for (const at::ScalarType dtype :
       {at::kDouble, at::kHalf, at::kBFloat16, at::kFloat8_e5m2, at::kFloat8_e4m3fn, at::kInt,
        at::kShort, at::kChar, at::kByte, at::kComplexFloat, at::kComplexDouble}) {
    others += fmt::format("{:016x} ", hash(t.to(dtype)));
  }
  CHECK(others ==
        "059411054537edb6 a54c9b4985fd4849 d2c3ec75fc5112e2 401c3d1f6036fb19 cb29f2440fd56571 "
        "71fa8e03f818dc50 1b8befb78cbbd821 021300f517131b29 d2b6e2c18c640347 83e8759de857738c "
        "5a8d268a320b1b74 ");
}

TEST_CASE("The hash is the reference library's, for any dtype, length, strides and device") {
  const Xxh64Function reference = reference_xxh64();
  const char* required = std::getenv("LOVELY_REQUIRE_TOOLS");
  if (reference == nullptr && (required == nullptr || required != std::string("ON"))) {
    SKIP("libxxhash is not installed");
  }
  REQUIRE(reference != nullptr);
  Random random(12);
  const auto dtypes = real_dtypes();
  for (size_t round = 0; round < 400; ++round) {
    const at::ScalarType dtype = round < 100 ? at::kByte : dtypes[pick(random, dtypes.size())];
    const at::Tensor flat =
        sample_tensor(dtype, 0, round < 100 ? round + 1 : awkward_length(random), random);
    const at::Tensor t = round < 100 ? flat : random_view(flat, random);
    const at::Tensor packed = t.contiguous();
    const uint64_t expected = reference(packed.data_ptr(), packed.nbytes(), 0);
    CAPTURE(dtype, t.sizes(), t.strides());
    CHECK(hash_tensor_data(t) == expected);
    CHECK(hash_tensor_data(on_fake_device(t)) == expected);
  }
}

TEST_CASE("The hash sees values, not how they are held") {
  at::manual_seed(2);
  const at::Tensor z = at::randn({70, 300}, at::kComplexFloat).t();
  CHECK(hash(z.conj()) == hash(z.conj_physical()));
  CHECK(hash(at::_neg_view(z.conj())) == hash(z.conj_physical().neg()));
  CHECK(hash(at::imag(z.conj())) == hash(at::imag(z).neg()));
  const at::Tensor narrow = at::real(z).to(at::kFloat8_e5m2);
  CHECK(hash(at::_neg_view(narrow)) == hash(narrow.to(at::kFloat).neg().to(at::kFloat8_e5m2)));
  const at::Tensor sparse =
      at::sparse_coo_tensor(torch::tensor({{900, 3, 900}}), at::randn({3, 5}), {2000, 5});
  CHECK(hash(sparse) == hash(sparse.to_dense()));
  CHECK(hash(at::_efficientzerotensor({9})) == hash(at::zeros({9})));
}

TEST_CASE("The hash sees order and the sign of zero, and hash() the dtype and the shape") {
  const at::Tensor t = torch::tensor({0.0, 1.0});
  CHECK(hash_tensor_data(t) != hash_tensor_data(t.flip(0)));
  CHECK(hash_tensor_data(t) != hash_tensor_data(torch::tensor({-0.0, 1.0})));
  for (const at::Tensor& same_bytes : {t.view({2, 1}), t.view(at::kInt), t.view(at::kBits8)}) {
    CHECK(hash_tensor_data(t) == hash_tensor_data(same_bytes));
    CHECK(hash(t) != hash(same_bytes));
  }
}

TEST_CASE("A tensor without data has no hash") {
  CHECK(error_of([] { (void)hash(at::Tensor()); }) ==
        "lovely::hash: the tensor must have values to read, but it is undefined");
  CHECK_THAT(error_of([] { (void)hash_tensor_data(at::empty({0}, at::kMeta)); }),
             EndsWith("meta device"));
  const at::Tensor freed = at::ones({4});
  freed.storage().set_nbytes(0);
  CHECK_THAT(error_of([&] { (void)hash(freed); }), EndsWith("storage holds 0 of 16 bytes"));
}

TEST_CASE("Transposed tensors hash as their contiguous copies do") {
  at::manual_seed(9);
  for (const at::ScalarType dtype :
       {at::kByte, at::kHalf, at::kFloat, at::kDouble, at::kComplexDouble}) {
    const at::Tensor t = (at::rand({2, 5003, 131}) * 200).to(dtype);
    for (const at::Tensor& view : {t[0].t(), t.transpose(1, 2), t.permute({2, 0, 1}),
                                   t.slice(1, 0, 70).slice(2, 3).transpose(1, 2)}) {
      CHECK(hash_tensor_data(view) == hash_tensor_data(view.contiguous()));
    }
  }
}

}  // namespace
}  // namespace lovely::test
