// The definition of `load_into`.
#pragma once

#include <ATen/MemoryOverlap.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/line.hpp"
#include "lovely/detail/format/prefixes.hpp"
#include "lovely/detail/format/report.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/load/limits.hpp"
#include "lovely/detail/memory/storage.hpp"
#include "lovely/load.hpp"
#include "lovely/meta_assignment.hpp"

LOVELY_BEGIN_DETAIL

inline at::Tensor dense_values(const at::Tensor& t) {
  return t.is_quantized() ? t.dequantize() : t.layout() != c10::kStrided ? t.to_dense() : t;
}

/// Whether they are the same bit for bit. Both have values, and one shape.
inline bool are_identical(const at::Tensor& a, const at::Tensor& b) {
  const auto bytes = [](const at::Tensor& t) {
    const at::Tensor values = dense_values(t);
    return values.new_empty(values.sizes()).copy_(values).view(-1).view(c10::kByte);
  };
  return unobserved([&] {
    return a.is_same(b) || (a.dtype() == b.dtype() && bytes(a).cpu().equal(bytes(b).cpu()));
  });
}

/// Why `source` cannot be copied into `target`; "" if it can.
inline std::string misfit(const at::Tensor& target, const at::Tensor& source) {
  return inspect_all(
      {target, source}, kFactsOnly, [&](const std::vector<Subject>& both) -> std::string {
        const Facts& ours = both[0].facts;
        const Facts& theirs = both[1].facts;
        if (!theirs.has_values())
          return "is " + state_text(theirs.state, theirs.reason, false) + " in the file";
        if (ours.state == State::Unreadable)
          return "is " + state_text(ours.state, ours.reason, false) + " in the module";
        if (ours.shape != theirs.shape) {
          const bool is_turned =
              ours.shape.size() == 2 && theirs.shape == std::vector{ours.shape[1], ours.shape[0]};
          return "is " + shape_text(theirs.shape) + " in the file, not " + shape_text(ours.shape) +
                 (is_turned ? ": it may be the transpose" : "");
        }
        if (ours.kind != Kind::Dense || theirs.kind == Kind::Nested ||
            at::has_internal_overlap(target) == at::MemOverlap::Yes)
          return "is not dense on both sides, or overlaps itself";
        const bool is_convertible =
            ours.dtype->family <= Family::Complex && theirs.dtype->family <= Family::Quantized &&
            c10::canCast(theirs.kind == Kind::Quantized ? c10::kFloat : source.scalar_type(),
                         target.scalar_type());
        // Masks are saved as bytes by older versions of PyTorch.
        const bool is_mask =
            target.scalar_type() == c10::kBool && source.scalar_type() == c10::kByte;
        if (ours.dtype == theirs.dtype || is_mask) return "";
        if (is_convertible && c10::isIntegralType(target.scalar_type(), /*includeBool=*/false)) {
          const at::Tensor values = dense_values(both[1].tensor);
          if (!values.to(target.scalar_type()).to(c10::kDouble).equal(values.to(c10::kDouble)))
            return c10::str("has values in the file that do not fit ", ours.dtype->name);
        }
        if (is_convertible) return "";
        return c10::str("is ", theirs.dtype->name, " in the file, which does not fit ",
                        ours.dtype->name);
      });
}

struct LoadPlan {
  /// Each target with its source.
  std::vector<std::pair<at::Tensor, at::Tensor>> copies;
  std::vector<std::string> missing;
  std::vector<std::string> extra;
  std::vector<std::string> misshapen;
  std::vector<std::string> skipped;
};

inline LoadPlan plan_loading(const Contents& contents, const TensorFile& file) {
  LoadPlan plan;
  std::unordered_set<std::string> names;
  std::unordered_map<const c10::TensorImpl*, std::string> found;
  for (const NamedTensor& target : contents.tensors) {
    if (!target.tensor.defined() || !file.contains(target.name)) continue;
    // A packed weight is only a copy, so writing to it would load nothing.
    const bool is_packed = target.role == NamedTensor::Role::ScriptExtra &&
                           target.name.find("packed") != std::string::npos;
    names.insert(target.name);
    const auto [tie, is_first] = found.emplace(&impl_of(target.tensor), target.name);
    plan.copies.emplace_back(target.tensor, file.at(target.name));
    std::string why =
        is_packed ? "is packed in the module" : misfit(target.tensor, file.at(target.name));
    if (why.empty() && !is_first && misfit(target.tensor, file.at(tie->second)).empty() &&
        !are_identical(file.at(tie->second), file.at(target.name)))
      why = "is tied to " + quoted_text(tie->second) +
            " in the module, but differs from it in the file";
    if (!why.empty()) plan.misshapen.push_back(quoted_text(target.name) + ' ' + why);
  }
  // Files often keep a tied weight under one of its names only.
  for (const NamedTensor& target : contents.tensors) {
    if (target.tensor.defined() && target.role != NamedTensor::Role::ScriptExtra &&
        found.count(&impl_of(target.tensor)) == 0)
      plan.missing.push_back(target.name);
  }
  for (const auto& entry : file) {
    if (names.count(entry.first) == 0) plan.extra.push_back(entry.first);
  }
  for (const Skipped& item : file.skipped) {
    if (!file.contains(item.name))
      plan.skipped.push_back(quoted_text(item.name) + " (" + item.reason + ')');
  }
  return plan;
}

/// "" if the plan can go ahead.
inline std::string objections(const LoadPlan& plan, const LoadOptions& options) {
  std::string text;
  const auto add = [&](const char* label, const std::vector<std::string>& items, auto to_text) {
    if (!items.empty()) text += c10::str("\n  ", label, ": ", first_few(items, to_text));
  };
  // To ignore every name would be to load nothing.
  if (!options.ignore_missing || plan.copies.empty())
    add("missing from the file", plan.missing, quoted_text);
  if (!options.ignore_extra || plan.copies.empty())
    add("extra in the file", plan.extra, quoted_text);
  const auto as_it_is = [](const std::string& why) { return why; };
  add("misshapen", plan.misshapen, as_it_is);
  if (!options.ignore_extra || !text.empty()) add("skipped in the file", plan.skipped, as_it_is);
  const std::optional<PrefixPair> prefixes =
      text.empty() ? std::nullopt : differing_prefixes(plan.missing, plan.extra);
  if (!prefixes) return text;
  return text + "\n  hint: " + counted(static_cast<int64_t>(prefixes->matches), "name") +
         " would match but for a prefix: " + quoted_text(prefixes->ours) + " in the module, and " +
         quoted_text(prefixes->theirs) + " in the file" +
         (prefixes->ours.empty() ? "; try file.under(" + quoted_text(prefixes->theirs) + ')' : "");
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_LOAD_API void detail::load_contents(const Contents& contents, const TensorFile& file,
                                           const LoadOptions& options) {
  TORCH_CHECK_VALUE(contents.unseen.empty(),
                    "lovely::load_into: it must see all of the module, but cannot at ",
                    quoted_text(contents.unseen[0].name), ": ", contents.unseen[0].reason);
  LoadPlan plan = plan_loading(contents, file);
  const std::string problems = objections(plan, options);
  TORCH_CHECK_VALUE(
      problems.empty(),
      "lovely::load_into: the file must fit the module, which was left as it is:", problems);

  // All that allocates comes first, so that running out of memory changes nothing either.
  std::unordered_set<const c10::StorageImpl*> written;
  for (const auto& copy : plan.copies) written.insert(storage_of(copy.first));
  for (auto& [target, source] : plan.copies) {
    const c10::InferenceMode inference(target.is_inference());
    const c10::NoGradGuard no_grad;
    source = dense_values(source);
    // The module may be made of the file's own tensors.
    if (written.count(storage_of(source)) > 0) source = source.clone();
    if (target.is_meta())
      source = source.to(c10::kCPU, target.scalar_type(), /*non_blocking=*/false, /*copy=*/true)
                   .contiguous();
  }
  const auto is_meta = [](const auto& copy) { return copy.first.is_meta(); };
  std::optional<MetaDataAssignmentGuard> materialising;
  if (std::any_of(plan.copies.begin(), plan.copies.end(), is_meta)) materialising.emplace();
  for (const auto& [target, source] : plan.copies) {
    const c10::InferenceMode inference(target.is_inference());
    const c10::NoGradGuard no_grad;
    if (target.is_meta()) {
      target.set_data(source);
    } else {
      target.copy_(source);
    }
  }
}

}  // namespace lovely
