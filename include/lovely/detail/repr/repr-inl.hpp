// The definitions of what lovely/repr.hpp declares.
#pragma once

#include <string>

#include "lovely/detail/inspect/inspect.hpp"
#include "lovely/detail/inspect/settings.hpp"
#include "lovely/detail/repr/writer.hpp"
#include "lovely/repr.hpp"

namespace lovely {

LOVELY_API std::string repr(const at::Tensor& t, const PrintOptions& options) {
  detail::check_options("repr", options);
  at::Tensor tangent;
  detail::ReprPieces pieces =
      detail::inspect(t, detail::kAutograd | detail::kTangent, [&](detail::Subject& subject) {
        tangent = subject.tangent;
        return detail::ReprWriter(subject, options).pieces();
      });
  if (tangent.defined()) pieces.suffixes.push_back("tangent=" + repr(tangent, options));
  return pieces.text(options);
}

}  // namespace lovely
