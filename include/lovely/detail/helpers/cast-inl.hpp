// The definitions of what lovely/cast.hpp declares.
#pragma once

#include <optional>
#include <string>

#include "lovely/cast.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/helpers/caster.hpp"
#include "lovely/detail/helpers/device_choice.hpp"
#include "lovely/detail/libtorch/message.hpp"
#include "lovely/detail/walk/boxed.hpp"

namespace lovely::detail {

LOVELY_API TensorMapper make_caster(const DeviceArgument& device,
                                    std::optional<c10::ScalarType> dtype) {
  LOVELY_ENSURE_VALUE(!dtype || c10::isFloatingType(*dtype),
                      "lovely::cast_to_device: the dtype must be floating-point, but got ", *dtype);
  return Caster(resolve(device), dtype);
}

LOVELY_API void check_castable(const Contents& contents) {
  const auto refuse = [](const std::string& name, const std::string& cause) {
    LOVELY_ENSURE_VALUE(
        false, "lovely::cast_to_device: it must copy every tensor of the value, but cannot at ",
        quoted_text(name), ": ", cause);
  };
  for (const Skipped& leaf : contents.shared)
    refuse(leaf.name,
           "it is " + leaf.reason + "; leave it out, and move a module with its own to()");
  for (const Skipped& leaf : contents.unseen) {
    if (!contents.opaque.empty() && leaf.name == contents.opaque[0])
      refuse(leaf.name,
             leaf.reason + "; leave it out, or list the members of a struct in lovely::Members");
  }
}

}  // namespace lovely::detail
