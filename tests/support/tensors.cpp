#include "support/tensors.hpp"

namespace lovely::test {

std::string line(const at::Tensor& t, const Options& options) {
  return to_string(summarize(t, options));
}

Options with_depth(int depth) {
  Options options;
  options.depth = depth;
  return options;
}

std::string error_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const c10::Error& error) {
    return error.msg();
  }
  return "no error";
}

std::string without_sites(NanFinding finding) {
  finding.site = {};
  if (finding.inf_source) finding.inf_source->site = {};
  for (auto* calls : {&finding.before, &finding.other_inf_sources}) {
    for (TracedCall& call : *calls) call.site = {};
  }
  std::string text = to_string(finding);
  return text.replace(text.find("\n  first in"), 8, ",");
}

}  // namespace lovely::test
