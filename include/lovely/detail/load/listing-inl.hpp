// A TensorFile as text and as JSON. Users store that: keys may only be added.
#pragma once

#include <algorithm>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/columns.hpp"
#include "lovely/detail/format/report.hpp"
#include "lovely/detail/format/summary_json.hpp"
#include "lovely/detail/format/terminal.hpp"
#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/walk/plain_json.hpp"
#include "lovely/load.hpp"

LOVELY_BEGIN_DETAIL

struct ListedTensor {
  std::string name;
  std::vector<int64_t> shape;
  std::string_view dtype;
};

inline std::vector<ListedTensor> listed(const TensorFile& file) {
  std::vector<ListedTensor> all;
  FileAccess::for_each_without_reading(file, [&](const std::string& name, const at::Tensor& t) {
    inspect(t, kFactsOnly, [&](const Subject& subject) {
      const Facts& facts = subject.facts;
      all.push_back({name, facts.shape, facts.dtype != nullptr ? facts.dtype->name : ""});
    });
  });
  return all;
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_LOAD_API std::string to_string(const TensorFile& file) {
  const Options options;
  detail::Report report(options);
  size_t width = 0;
  const std::vector<detail::ListedTensor> tensors = detail::listed(file);
  for (const detail::ListedTensor& tensor : tensors)
    width = std::max(width, std::min<size_t>(detail::columns_of(report.path(tensor.name)), 60));
  for (const detail::ListedTensor& tensor : tensors) {
    const std::string shown = report.path(tensor.name);
    report.add(shown + std::string(width + 2 - std::min(width, detail::columns_of(shown)), ' ') +
               detail::shape_text(tensor.shape) + ' ' + std::string(tensor.dtype));
  }
  for (const auto& [name, value] : file.metadata)
    report.add(report.path(name) + " = " +
               detail::shortened(detail::plain_json(value).text, 200, false));
  for (const Skipped& item : file.skipped) report.add("skipped: " + report.skipped(item));
  report.add(detail::counted(static_cast<int64_t>(file.size()), "tensor") + ", " +
             detail::counted(static_cast<int64_t>(file.metadata.size()), "plain value") + ", " +
             std::to_string(file.skipped.size()) + " skipped");
  return report.text();
}

LOVELY_LOAD_API std::string to_json(const TensorFile& file) {
  using detail::Json;
  const auto tensor_json = [](const detail::ListedTensor& tensor) {
    return Json::object({{"name", tensor.name},
                         {"shape", detail::shape_json(tensor.shape)},
                         {"dtype", tensor.dtype}});
  };
  const auto member = [](const auto& entry) {
    return Json(entry.first).text + ':' + detail::plain_json(entry.second).text;
  };
  return Json::object(
             {{"version", detail::kJsonVersion},
              {"tensors", Json::array(detail::listed(file), tensor_json)},
              {"metadata", Json::verbatim('{' + detail::join(file.metadata, ",", member) + '}')},
              {"skipped", detail::json(file.skipped)}})
      .text;
}

LOVELY_LOAD_API std::ostream& operator<<(std::ostream& stream, const TensorFile& file) {
  return detail::write_text(stream, to_string(file));
}

}  // namespace lovely
