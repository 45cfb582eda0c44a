// The plain values of a value, as the metadata of a safetensors file.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/file_formats/metadata_keys.hpp"
#include "lovely/detail/save/headers.hpp"
#include "lovely/detail/walk/contents.hpp"
#include "lovely/detail/walk/plain_json.hpp"

LOVELY_BEGIN_DETAIL

inline const char* saved_type(const c10::IValue& value) {
  return value.isBool()            ? "bool"
         : value.isInt()           ? "int"
         : value.isDouble()        ? "float"
         : value.isComplexDouble() ? "complex"
                                   : "none";
}

inline Metadata metadata_for(const std::vector<NamedValue>& values) {
  // The transformers package refuses a file without a format.
  Metadata texts{{"format", "pt"}};
  Metadata types;
  for (const NamedValue& named : values) {
    const c10::IValue& value = named.value;
    texts[named.name] = value.isString()   ? value.toStringRef()
                        : value.isDouble() ? exact_text(Number(value.toDouble()))
                                           : plain_json(value).text;
    if (!value.isString()) types[named.name] = saved_type(value);
  }
  if (!types.empty()) texts[kTypesKey] = json_of_strings(types);
  return texts;
}

LOVELY_END_DETAIL
