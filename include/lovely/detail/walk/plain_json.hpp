// The text of a plain value.
#pragma once

#include <ATen/core/ivalue.h>

#include "lovely/detail/config.hpp"
#include "lovely/detail/format/json_writer.hpp"
#include "lovely/detail/format/summary_json.hpp"

LOVELY_BEGIN_DETAIL

inline Json plain_json(const c10::IValue& value) {
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return value.toInt();
  if (value.isDouble()) return json(Value{Number(value.toDouble())});
  if (value.isComplexDouble())
    return json(Value{Number(value.toComplexDouble().real()), value.toComplexDouble().imag()});
  return value.isString() ? Json(value.toStringRef()) : Json();
}

LOVELY_END_DETAIL
