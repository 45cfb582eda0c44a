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
#include "lovely/load.hpp"

LOVELY_BEGIN_DETAIL

struct ListedTensor {
  std::vector<int64_t> shape;
  std::string_view dtype;
};

inline ListedTensor listed(const at::Tensor& t) {
  return inspect(t, kFactsOnly, [](const Subject& subject) {
    return ListedTensor{subject.facts.shape,
                        subject.facts.dtype != nullptr ? subject.facts.dtype->name : ""};
  });
}

inline Json plain_json(const c10::IValue& value) {
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return value.toInt();
  if (value.isDouble()) return json(Value{Number(value.toDouble())});
  if (value.isComplexDouble())
    return json(Value{Number(value.toComplexDouble().real()), value.toComplexDouble().imag()});
  return value.isString() ? Json(value.toStringRef()) : Json();
}

LOVELY_END_DETAIL

namespace lovely {

LOVELY_LOAD_API std::string to_string(const TensorFile& file) {
  const Options options;
  detail::Report report(options);
  size_t width = 0;
  for (const auto& entry : file)
    width = std::max(width, std::min<size_t>(detail::columns_of(report.path(entry.first)), 60));
  for (const auto& [name, t] : file) {
    const detail::ListedTensor tensor = detail::listed(t);
    const std::string shown = report.path(name);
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
  const auto tensor_json = [](const TensorFile::value_type& entry) {
    const detail::ListedTensor tensor = detail::listed(entry.second);
    return Json::object({{"name", entry.first},
                         {"shape", detail::shape_json(tensor.shape)},
                         {"dtype", tensor.dtype}});
  };
  const auto member = [](const auto& entry) {
    return Json(entry.first).text + ':' + detail::plain_json(entry.second).text;
  };
  return Json::object(
             {{"version", detail::kJsonVersion},
              {"tensors", Json::array(file, tensor_json)},
              {"metadata", Json::verbatim('{' + detail::join(file.metadata, ",", member) + '}')},
              {"skipped", detail::json(file.skipped)}})
      .text;
}

LOVELY_LOAD_API std::ostream& operator<<(std::ostream& stream, const TensorFile& file) {
  return detail::write_text(stream, to_string(file));
}

}  // namespace lovely
