// Tells from the recorder's samples whether a layer's weights reached the run.
#pragma once

#include <algorithm>
#include <cstdint>
#include <locale>
#include <numeric>
#include <sstream>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/names.hpp"
#include "lovely/detail/divergence/sample.hpp"
#include "lovely/detail/divergence/values.hpp"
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

/// A line that `parse_weights` reads, or "" for a tensor that is no weight.
inline std::string weight_line(const std::string& name, const at::Tensor& t) {
  const Opened opened = open_values(t, false);
  if (opened.epsilon == 0 || name.find('\n') != std::string::npos ||
      !is_finite(std::accumulate(opened.sample.begin(), opened.sample.end(), 0.0)))
    return "";
  const size_t count = std::min<size_t>(opened.sample.size(), 16);
  std::string line = fmt::format("{} {} {}", opened.values.numel(), opened.epsilon, count);
  for (size_t i = 0; i < count; ++i) line += fmt::format(" {:.9g}", opened.sample[i]);
  return line + " 0 " + name + '\n';
}

/// The weights of the recording, beside the tensors that the port has brought from outside its run.
class Weights {
 public:
  explicit Weights(const std::string& text) : recorded_(parse_weights(text)) {
    for (const Weight& weight : recorded_) given_[weight.numel];
  }

  /// Returns whether a tensor of this size is worth a sample.
  bool wants(int64_t numel) const {
    const auto found = given_.find(numel);
    return found != given_.end() && found->second.size() < recorded_.size() + 64;
  }
  void add(int64_t numel, double epsilon, const Sample& sample) {
    given_[numel].emplace_back(epsilon, sample);
  }

  /// By their sizes. Without the model, a run that ends early shows only some of its weights.
  bool are_of_another_model(const Names& names) const {
    std::unordered_set<int64_t> sizes;
    for (size_t i = 0; names.model() != nullptr && i < names.model()->tensors().size(); ++i)
      sizes.insert(names.model()->tensors()[i].numel);
    const auto fits = [&](const Weight& weight) {
      return sizes.count(weight.numel) > 0 || !given_.at(weight.numel).empty();
    };
    return 2 * static_cast<size_t>(std::count_if(recorded_.begin(), recorded_.end(), fits)) <
           recorded_.size();
  }

  /// About the weights of the module whose output has this name.
  void add_hints(std::vector<std::string>& hints, const std::string& layer) const {
    std::vector<const Weight*> own = under(layer);
    // The first item of a tuple is named after its module.
    if (own.empty() && ends_with(layer, ".0")) own = under(layer.substr(0, layer.size() - 2));
    std::vector<std::string> unused;
    std::vector<std::string> turned;
    for (const Weight* weight : own) {
      if (was_given(*weight, weight->sample)) continue;
      (was_given(*weight, weight->transposed) ? turned : unused).push_back(weight->name);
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

 private:
  std::vector<const Weight*> under(const std::string& module) const {
    std::vector<const Weight*> found;
    for (const Weight& weight : recorded_) {
      if (weight.name.rfind(module + '.', 0) == 0 && found.size() < 64) found.push_back(&weight);
    }
    return found;
  }

  bool was_given(const Weight& weight, const Sample& sample) const {
    const double scale = root_mean_square(sample);
    const auto& all = given_.at(weight.numel);
    return !sample.empty() && std::any_of(all.begin(), all.end(), [&](const auto& given) {
      return estimated_error(given.second, sample, scale) <=
             std::max({given.first, weight.epsilon, 0x1p-23});
    });
  }

  std::vector<Weight> recorded_;
  /// By their sizes, the epsilon and the sample of each.
  std::unordered_map<int64_t, std::vector<std::pair<double, Sample>>> given_;
};

LOVELY_END_DETAIL
