// A plot, an image and channel maps, of a picture that is made here.
#include <ATen/ATen.h>

#include <iostream>
#include <lovely/image.hpp>
#include <lovely/plot.hpp>

int main() {
  at::manual_seed(0);
  const at::Tensor y = at::linspace(-1, 1, 24).unsqueeze(1);
  const at::Tensor x = at::linspace(-1.5, 1.5, 35);
  const auto disc = [&](double left, double top) {
    return ((0.62 - (x - left).hypot(y - top)) * 14).sigmoid();
  };
  const at::Tensor image = at::stack({disc(0, -0.3), disc(-0.4, 0.3), disc(0.4, 0.3)}) * 0.85 +
                           at::rand({3, 24, 35}) * 0.15;

  // Two edge filters, one of whose results has gone wrong.
  const at::Tensor across = at::arange(-1.0, 2.0).expand({3, 3, 3}) / 3;
  const at::Tensor edges = at::conv2d(image, at::stack({across, across.transpose(1, 2)}));
  edges[1][3][28] = NAN;

  lovely::PlotOptions settings;
  settings.height = 5;
  settings.log_counts = true;
  std::cout << lovely::plot(edges, settings) << "\n\n";
  std::cout << lovely::rgb(at::stack({image, 1 - image})) << "\n\n";
  std::cout << lovely::chans(edges) << '\n';
}
