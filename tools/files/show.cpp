// `lovely show`
#include <lovely/detail/format/json_writer.hpp>
#include <lovely/detail/walk/plain_json.hpp>
#include <lovely/image.hpp>
#include <lovely/plot.hpp>
#include <lovely/repr.hpp>

#include "jobs.hpp"

namespace lovely::command {
namespace {

Image picture_of(const at::Tensor& t, const Summary& summary, bool as_channels) {
  const auto has_colors = [&](size_t from_end) {
    const std::vector<int64_t>& shape = summary.shape;
    return shape.size() >= 3 &&
           (shape[shape.size() - from_end] == 3 || shape[shape.size() - from_end] == 4);
  };
  const bool is_bytes = t.scalar_type() == c10::kByte;
  // The last axis of a convolution's weight has 3 too, and is no colour.
  const bool is_channels_last = has_colors(1) && !has_colors(3) && !has_colors(2);
  if (as_channels || !(has_colors(3) || is_channels_last) || !(is_bytes || t.is_floating_point()))
    return chans(t);
  RgbOptions options;
  options.channels_last = is_channels_last;
  const bool is_in_unit_range = summary.stats && summary.stats->min &&
                                summary.stats->min->as<double>() >= 0 &&
                                summary.stats->max.value().as<double>() <= 1;
  if (!is_bytes && !is_in_unit_range) options.preset = RgbOptions::Preset::MinMax;
  return rgb(t, options);
}

}  // namespace

int show_tensor(const Request& request) {
  using detail::Json;
  const auto& show = request.show;
  const TensorFile file = open_selected(request.paths[0], request.selection, Order::Saved);
  if (!show.name && file.size() != 1)
    return complain("name one of the file's " + std::to_string(file.size()) +
                    " tensors; `lovely --list FILE` lists them");
  if (request.as_json && (show.as_picture || show.as_channels))
    return complain("a picture has no JSON; leave out --json");
  const std::string name = show.name ? *show.name : file.names()[0];
  if (const auto value = file.metadata.find(name); value != file.metadata.end()) {
    const Json json = detail::plain_json(value->second);
    std::cout << (request.as_json
                      ? Json::object(
                            {{"version", detail::kJsonVersion}, {"name", name}, {"value", json}})
                      : json)
                     .text
              << '\n';
    return kFine;
  }
  const at::Tensor t = file.at(name);
  if (show.as_picture || show.as_channels) {
    const Summary summary = summarize(t);
    const Image image = picture_of(t, summary, show.as_channels);
    std::cout << summary << '\n' << image << '\n';
    return kFine;
  }
  PlotOptions plotting;
  plotting.log_counts = show.has_log_counts;
  PrintOptions printing;
  if (show.has_all_values) printing.threshold = INT64_MAX;
  const Plot histogram = plot(t, plotting);
  if (request.as_json) {
    std::cout << Json::object({{"version", detail::kJsonVersion},
                               {"name", name},
                               {"plot", Json::verbatim(to_json(histogram))},
                               {"values", repr(t, printing)}})
                     .text
              << '\n';
  } else {
    std::cout << histogram << '\n' << repr(t, printing) << '\n';
  }
  return kFine;
}

}  // namespace lovely::command
