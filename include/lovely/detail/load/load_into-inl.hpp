// The definition of `load_into`.
#pragma once

#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <exception>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/report.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/load/copy_into.hpp"
#include "lovely/detail/load/tensor_file-inl.hpp"
#include "lovely/detail/walk/join.hpp"
#include "lovely/detail/walk/value_difference.hpp"
#include "lovely/load.hpp"
#include "lovely/meta_assignment.hpp"

LOVELY_BEGIN_DETAIL

/// Checks all that can be checked before anything is written. In a pair, `actual` is the module's
/// tensor and `expected` the file's.
class LoadCheck {
 public:
  explicit LoadCheck(const Join& join) {
    for (const Join::TensorPair& pair : join.tensors) {
      const std::string name = quoted_text(pair.actual->name);
      loaded_.insert(pair.expected->name);
      try {
        if (const std::string why = misfit_of(pair); !why.empty())
          misshapen_.push_back(concat(name, ' ', why));
      } catch (const std::exception& error) {
        unreadable_.push_back(name + " (" + reading_failure(error) + ')');
      }
    }
    // Numbers cannot be set from here, and the tensors would be wrong with others.
    for (const Join::ValuePair& pair : join.values) {
      if (const auto difference = difference_of(pair, {ValueTolerance().rtol, 0, true}))
        misshapen_.push_back(quoted_text(pair.name) + " is " + *difference +
                             " as in the file, and only tensors are loaded");
    }
  }

  /// "" if the loading can go ahead.
  std::string objections(const Join& join, const TensorFile& file, bool ignore_extra) const {
    std::string text;
    const auto add = [&](const char* label, const std::vector<std::string>& items, auto to_text) {
      if (!items.empty()) text += concat("\n  ", label, ": ", first_few(items, to_text));
    };
    const auto as_it_is = [](const std::string& why) { return why; };
    add("missing from the file", join.extra, quoted_text);
    add("extra in the file", join.missing, quoted_text);
    add("misshapen", misshapen_, as_it_is);
    add("unreadable", unreadable_, as_it_is);
    std::vector<std::string> skipped;
    bool is_needed = !ignore_extra;
    for (const Skipped& item : file.skipped) {
      skipped.push_back(quoted_text(item.name) + " (" + item.reason + ')');
      is_needed |= loaded_.count(item.name) > 0;
    }
    if (is_needed || !text.empty()) add("skipped in the file", skipped, as_it_is);
    if (text.empty() || !join.prefixes) return text;
    const PrefixPair& prefixes = *join.prefixes;
    return text + "\n  hint: " + counted(static_cast<int64_t>(prefixes.matches), "name") +
           " would match but for a prefix: " + quoted_text(prefixes.ours) + " in the module, and " +
           quoted_text(prefixes.theirs) + " in the file" +
           (prefixes.ours.empty() ? "; try file.under(" + quoted_text(prefixes.theirs) + ')' : "");
  }

 private:
  std::string misfit_of(const Join::TensorPair& pair) {
    const NamedTensor& target = *pair.actual;
    const at::Tensor& source = pair.expected->tensor;
    // A packed weight is only a copy, so writing to it would load nothing.
    if (target.role == NamedTensor::Role::ScriptExtra &&
        target.name.find("packed") != std::string::npos)
      return "is packed in the module";
    if (std::string why = misfit(target.tensor, source); !why.empty()) return why;
    if (!values_fit(target.tensor, source))
      return concat("has values in the file that do not fit ", dtype_of(target.tensor).name);
    const NamedTensor& first =
        *sources_.emplace(&impl_of(target.tensor), pair.expected).first->second;
    if (are_identical(first.tensor, source)) return "";
    return "is tied to " + quoted_text(first.name) +
           " in the module, but differs from it in the file";
  }

  std::unordered_set<std::string> loaded_;
  std::vector<std::string> misshapen_;
  std::vector<std::string> unreadable_;
  /// The first that the file has for each tensor of the module.
  std::unordered_map<const c10::TensorImpl*, const NamedTensor*> sources_;
};

inline void copy_all(const std::vector<Join::TensorPair>& pairs) {
  struct Copy {
    at::Tensor target;
    at::Tensor source;
    /// The target, or the memory that a meta one will get.
    at::Tensor place;
  };
  std::unordered_set<const c10::StorageImpl*> written;
  for (const Join::TensorPair& pair : pairs) written.insert(storage_of(pair.actual->tensor));
  written.erase(nullptr);

  // What stays allocated comes first, so that running out of memory changes nothing either.
  std::vector<Copy> copies;
  std::optional<MetaDataAssignmentGuard> materialising;
  for (const Join::TensorPair& pair : pairs) {
    const at::Tensor& target = pair.actual->tensor;
    const c10::InferenceMode inference(target.is_inference());
    const c10::NoGradGuard no_grad;
    Copy& copy = copies.emplace_back(Copy{target, pair.expected->tensor, target});
    // The module may be made of the file's own tensors.
    if (written.count(storage_of(copy.source)) > 0) copy.source = copy.source.clone();
    if (target.is_meta()) copy.place = at::empty(target.sizes(), target.scalar_type());
    if (target.is_meta() && !materialising) materialising.emplace();
  }
  for (const Copy& copy : copies) {
    const c10::InferenceMode inference(copy.target.is_inference());
    const c10::NoGradGuard no_grad;
    copy_into(copy.place, copy.source);
    if (!copy.place.is_same(copy.target)) copy.target.set_data(copy.place);
  }
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_LOAD_API void detail::load_contents(const Contents& contents, const TensorFile& file,
                                           const LoadOptions& options) {
  LOVELY_ENSURE_VALUE(contents.unseen.empty(),
                      "lovely::load_into: it must see all of the module, but cannot at ",
                      quoted_text(contents.unseen[0].name), ": ", contents.unseen[0].reason);
  const Contents stored = Walker("load_into", Wants::Values, FileTensors::Unread).contents_of(file);
  // What the file lacks is extra in the module.
  Join join = join_by_key(contents, stored, {options.ignore_extra, options.ignore_missing});
  // To ignore every name would be to load nothing.
  if (join.tensors.empty()) join = join_by_key(contents, stored, {});
  const std::string problems = LoadCheck(join).objections(join, file, options.ignore_extra);
  LOVELY_ENSURE_VALUE(
      problems.empty(),
      "lovely::load_into: the file must fit the module, which was left as it is:", problems);
  try {
    copy_all(join.tensors);
  } catch (const std::runtime_error& error) {
    LOVELY_ENSURE(false, "lovely::load_into: the module may be partly loaded: ", error.what());
  }
}

}  // namespace lovely
