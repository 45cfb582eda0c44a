#include "lovely/image.hpp"

#include "support/tensors.hpp"

#if defined(LOVELY_TEST_PNG)
#include <sys/resource.h>

#include <csignal>

#include "lovely/png.hpp"
#endif

namespace lovely::test {
namespace {

using Bytes = std::vector<int>;

at::Tensor as_pixels(const at::Tensor& image) {
  return image.to(at::kDouble).clamp(0, 1).mul(255).add(0.5).to(at::kByte).permute({1, 2, 0});
}

TEST_CASE("One image is drawn pixel for pixel") {
  at::manual_seed(0);
  const at::Tensor x = at::rand({3, 5, 7}, at::kDouble);
  const at::Tensor bytes = at::randint(256, {5, 7, 4}, at::kByte);
  CHECK(rgb(x * 2 - 0.5).pixels().equal(as_pixels(x * 2 - 0.5)));
  CHECK(rgb(x.slice(0, 0, 1).unsqueeze(0))
            .pixels()
            .equal(as_pixels(x.slice(0, 0, 1)).expand({5, 7, 3})));
  RgbOptions options;
  options.channels_last = true;
  options.zoom = 2;
  CHECK(rgb(bytes, options).pixels().equal(bytes.repeat_interleave(2, 0).repeat_interleave(2, 1)));

  const at::Tensor mean = torch::tensor({0.485, 0.456, 0.406}, at::kDouble).view({3, 1, 1});
  const at::Tensor stddev = torch::tensor({0.229, 0.224, 0.225}, at::kDouble).view({3, 1, 1});
  using Preset = RgbOptions::Preset;
  CHECK(rgb((x - mean) / stddev, {Preset::Imagenet}).pixels().equal(as_pixels(x)));
  CHECK(rgb(x * 2 - 1, {Preset::Symmetric}).pixels().equal(as_pixels(x)));
  CHECK(
      rgb(x * 9, {Preset::MinMax}).pixels().equal(as_pixels((x - x.min()) / (x.max() - x.min()))));
  const at::Tensor dim_and_opaque = at::cat({x / 10, at::ones({1, 5, 7}, at::kDouble)});
  CHECK(rgb(dim_and_opaque, {Preset::MinMax}).pixels().slice(2, 0, 3).max().item<int>() == 255);
  const at::Tensor stretched = rgb(dim_and_opaque, {Preset::MinMax}).pixels();
  CHECK(rgb(dim_and_opaque.to_sparse(), {Preset::MinMax}).pixels().equal(stretched));
  CHECK(rgb(dim_and_opaque.permute({1, 2, 0}), {Preset::MinMax, {}, {}, true})
            .pixels()
            .equal(stretched));
  if (const at::Tensor floats = dim_and_opaque.to(at::kFloat); at::hasMKLDNN()) {
    CHECK(rgb(floats.to_mkldnn(), {Preset::MinMax})
              .pixels()
              .equal(rgb(floats, {Preset::MinMax}).pixels()));
  }
  CHECK(rgb((x - 3) / 4, {Preset::None, {3}, {4, 4, 4}}).pixels().equal(as_pixels(x)));
}

TEST_CASE("Leading dimensions are tiled, in frames, with wider gutters between groups") {
  const at::Tensor x = at::rand({2, 2, 3, 4, 4});
  const at::Tensor row = rgb(x[0]).pixels();
  REQUIRE(row.sizes() == at::IntArrayRef{10, 18, 3});
  CHECK(row.slice(0, 3, 7).slice(1, 11, 15).equal(as_pixels(x[0][1])));
  CHECK(to_vector<int>(row[3].slice(0, 7, 11).select(1, 0)) == Bytes{128, 32, 32, 128});
  const at::Tensor groups = rgb(x).pixels();
  REQUIRE(groups.sizes() == at::IntArrayRef{24, 58, 3});
  CHECK(groups.slice(0, 7, 17).slice(1, 7, 25).equal(row));
}

TEST_CASE("chans gives each kind of value its own colour") {
  const at::Tensor t = torch::tensor({{-1.0, -0.5, 0.0, 1.0, -2.0, 2.0, kInf, -kInf, kNan}});
  const Image image = chans(t, {{{-1, 1}}});
  CHECK(to_vector<int>(image.pixels()) == Bytes{30,  90,  180, 138, 168, 213, 245, 245, 245,
                                                200, 90,  0,   0,   20,  80,  80,  25,  0,
                                                255, 255, 0,   0,   255, 255, 255, 0,   255});
  CHECK_THAT(to_string(image), StartsWith(" :+@ @IiN\n-1.000 [ "));
  CHECK_THAT(to_string(image), EndsWith("] 1.000  I +Inf  i -Inf  N NaN"));
  CHECK(chans(t).range == std::pair(-2.0, 2.0));
  CHECK(std::abs(chans(at::eye(100)).range->second - 0.3) < 1e-4);
  CHECK(to_vector<int>(rgb(torch::tensor({kInf, kNan, 0.0}).view({3, 1, 1})).pixels()) ==
        Bytes{255, 0, 255});
}

TEST_CASE("An image streams in 24-bit colour, 256 colours or grey") {
  Image image =
      rgb(torch::tensor({{{255}, {0}, {128}}, {{0}, {0}, {128}}, {{0}, {255}, {128}}}, at::kByte));
  CHECK(to_string(image) == ":\n+");
  image.options.color = image.true_color = true;
  CHECK(to_string(image) ==
        "\x1b[38;2;255;0;0m\x1b[48;2;0;0;255m▀\x1b[0m\n\x1b[38;2;128;128;128m▀\x1b[0m");
  image.true_color = false;
  CHECK(to_string(image) == "\x1b[38;5;196m\x1b[48;5;21m▀\x1b[0m\n\x1b[38;5;244m▀\x1b[0m");
}

TEST_CASE("Shrinking never hides a lone NaN") {
  Random random(72);
  for (int round = 0; round < 10; ++round) {
    const at::Tensor t = at::full({301, 403}, kInf);
    t[round == 0 ? 300 : static_cast<int64_t>(pick(random, 301))][round == 0 ? 402 : round * 41] =
        kNan;
    Image image = chans(t);
    image.max_columns = 3 + pick(random, 80);
    const auto picture = [&] {
      return to_string(image).substr(0, to_string(image).find("-1.000"));
    };
    CHECK(picture().find('\n') <= static_cast<size_t>(*image.max_columns));
    CHECK_THAT(picture(), ContainsSubstring("N"));
    image.options.color = image.true_color = true;
    CHECK_THAT(picture(), ContainsSubstring(";2;255;0;255m"));
  }
}

TEST_CASE("A huge batch is cut before it is copied") {
  const at::Tensor batch = on_fake_device(at::rand({3, 40, 40})).expand({1000000, 2, 3, 40, 40});
  RgbOptions options;
  options.max_images = 7;
  CHECK_THAT(to_string(rgb(batch, options)),
             ContainsSubstring("showing the first [3, 2] of [1000000, 2] pictures"));
  CHECK(fake_device().bytes_read == 6 * 3 * 40 * 40 * 4);
}

TEST_CASE("What cannot be drawn is an error that says what would fit") {
  CHECK(error_of([] {
          (void)rgb(at::ones({8, 9, 3}));
        }) ==
        "lovely::rgb: the shape must be [..., C, H, W] with C of 1, 3 or 4, but got [8, 9, 3]; it "
        "would fit with channels_last");
  CHECK_THAT(error_of([] { (void)chans(at::ones({8})); }),
             StartsWith("lovely::chans: the shape must be [..., H, W]"));
  CHECK_THAT(error_of([] { (void)chans(at::ones({0, 2})); }), EndsWith("but got [0, 2]"));
  CHECK_THAT(error_of([] {
               (void)chans(at::ones({2, 2}), {{{1, 1}}});
             }),
             ContainsSubstring("finite and rising"));
  CHECK_THAT(error_of([] {
               (void)rgb(at::ones({3, 2, 2}, at::kLong));
             }),
             EndsWith("but got int64"));
  CHECK_THAT(error_of([] {
               (void)rgb(at::ones({3, 2, 2}, at::kByte), {RgbOptions::Preset::Imagenet});
             }),
             EndsWith("but got uint8"));
  CHECK_THAT(error_of([] { (void)rgb(at::ones({3, 2, 2}, at::kMeta)); }), EndsWith("meta device"));
}

#if defined(LOVELY_TEST_PNG)
TEST_CASE("A PNG reads back the same, and a failed write leaves nothing behind") {
  namespace fs = std::filesystem;
  const fs::path folder = fs::temp_directory_path() / ("lovely-png-" + std::to_string(getpid()));
  fs::create_directory(folder);
  const Image image = rgb(at::rand({4, 90, 70}));
  save_png(image, folder / "a.png");

  fs::permissions(folder / "a.png", fs::perms::owner_all);
  save_png(image, folder / "a.png");
  CHECK(fs::status(folder / "a.png").permissions() == fs::perms::owner_all);

  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit tiny{1000, limit.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tiny);
  const std::string error = error_of([&] { save_png(image, folder / "a.png"); });
  setrlimit(RLIMIT_FSIZE, &limit);
  CHECK_THAT(error, EndsWith("a.png\": File too large"));
  CHECK_THAT(error_of([&] { save_png(image, folder / "no" / "b.png"); }),
             EndsWith("No such file or directory"));
  CHECK(std::distance(fs::directory_iterator(folder), {}) == 1);

  png_image header{};
  header.version = PNG_IMAGE_VERSION;
  REQUIRE(png_image_begin_read_from_file(&header, (folder / "a.png").c_str()) != 0);
  const at::Tensor read = at::empty({header.height, header.width, 4}, at::kByte);
  REQUIRE(png_image_finish_read(&header, nullptr, read.data_ptr(), 0, nullptr) != 0);
  CHECK(read.equal(image.pixels()));
  fs::remove_all(folder);
}
#endif

TEST_CASE("rgb says what it clamped, and which preset helps") {
  const auto note = [](double low, double high, RgbOptions::Preset preset = {}) {
    return rgb(at::linspace(low, high, 48).view({3, 4, 4}), {preset}).note;
  };
  CHECK(note(10, 250) ==
        "100% of the values, which span 10.000 to 250.000, are clamped; try the preset MinMax");
  CHECK_THAT(note(-1, 1), StartsWith("50% ") && EndsWith("Symmetric"));
  CHECK_THAT(note(-2.1, 2.6), EndsWith("Imagenet"));
  CHECK(note(10, 250, RgbOptions::Preset::MinMax) == kNone);
  CHECK(note(-1e-6, 1 + 1e-6) == kNone);
}

}  // namespace
}  // namespace lovely::test
