// Tells from the recorder's samples whether a layer's weights reached the run.
#pragma once

#include <algorithm>
#include <cstdint>
#include <locale>
#include <sstream>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/record.hpp"
#include "lovely/detail/divergence/sample.hpp"
#include "lovely/detail/format/report.hpp"

LOVELY_BEGIN_DETAIL

struct Weight {
  std::string name;
  int64_t numel = 0;
  double epsilon = 0;
  /// The start of its sample, and for a matrix that of its transpose.
  Sample sample;
  Sample transposed;
};

/// Each line has the count of elements, the dtype's epsilon, both samples after their lengths, and
/// the name. A line that does not read so is left out, as weights only give hints.
inline std::vector<Weight> parse_weights(const std::string& text) {
  std::vector<Weight> weights;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    words.imbue(std::locale::classic());
    Weight weight;
    words >> weight.numel >> weight.epsilon;
    for (Sample* sample : {&weight.sample, &weight.transposed}) {
      int64_t length = 0;
      words >> length;
      for (int64_t i = 0; i < std::min({length, weight.numel, kSampleSize}); ++i)
        words >> sample->emplace_back();
    }
    if (std::getline(words >> std::ws, weight.name) && !weight.sample.empty())
      weights.push_back(weight);
  }
  return weights;
}

inline bool was_an_argument(const Weight& weight, const Sample& sample, const Record& record) {
  const double scale = root_mean_square(sample);
  return !sample.empty() &&
         std::any_of(record.outputs.begin(), record.outputs.end(), [&](const Output& output) {
           return output.numel == weight.numel && output.sampled &&
                  !record.calls[output.call].call &&
                  estimated_error(output.sampled->sample, sample, scale) <=
                      std::max({output.own_epsilon, weight.epsilon, 0x1p-23});
         });
}

/// About the weights of the module whose output has this name.
inline void add_weight_hints(std::vector<std::string>& hints, std::string layer,
                             const std::vector<Weight>& weights, const Record& record) {
  layer = layer.substr(0, layer.find('#'));
  const auto under = [&](const std::string& module) {
    std::vector<const Weight*> found;
    for (const Weight& weight : weights) {
      if (weight.name.rfind(module + '.', 0) == 0 && found.size() < 64) found.push_back(&weight);
    }
    return found;
  };
  std::vector<const Weight*> own = under(layer);
  // The first item of a tuple is named after its module.
  if (own.empty() && layer.size() > 2 && layer.substr(layer.size() - 2) == ".0")
    own = under(layer.substr(0, layer.size() - 2));
  std::vector<std::string> unused;
  std::vector<std::string> turned;
  for (const Weight* weight : own) {
    if (was_an_argument(*weight, weight->sample, record)) continue;
    (was_an_argument(*weight, weight->transposed, record) ? turned : unused)
        .push_back(weight->name);
  }
  const auto names = [](const std::vector<std::string>& all) {
    return first_few(all, [](const std::string& name) { return name; });
  };
  if (!unused.empty())
    hints.push_back("no operator got the recorded values of " + names(unused) +
                    ": not loaded, not used, or reshaped?");
  if (!turned.empty())
    hints.push_back("the port holds " + names(turned) +
                    " transposed: does it multiply accordingly?");
}

LOVELY_END_DETAIL
