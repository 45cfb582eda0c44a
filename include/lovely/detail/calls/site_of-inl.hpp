// Puts the Site of a call together. See Note [Parts].
#pragma once

#include <algorithm>
#include <iterator>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "lovely/detail/calls/hook.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/libtorch/torchscript.hpp"
#include "lovely/detail/sites/frames.hpp"

LOVELY_BEGIN_DETAIL

inline std::string module_name(const Model& model, int32_t index) {
  const std::string& path = model.modules()[static_cast<size_t>(index)].path;
  return path.empty() ? "(model)" : path;
}

/// Whether the names are parts of the dotted path, in their order, and it ends with the last.
inline bool leads_to(const std::vector<std::string>& names, const std::string& path) {
  const std::string dotted = '.' + path + '.';
  size_t at = 0;
  for (const std::string& name : names) {
    at = dotted.find('.' + name + '.', at);
    if (at == std::string::npos) return false;
    at += name.size() + 1;
  }
  return ends_with(dotted, '.' + names.back() + '.');
}

/// The interpreter leaves some containers out of a path, which the model can fill in. "" if the
/// module is not known.
inline std::string script_module(const ScriptStack& script, const Model* model) {
  if (script.modules.empty() || !script.is_named) return "";
  std::string plain = join(script.modules, ".", [](const std::string& name) { return name; });
  if (model == nullptr) return plain;
  std::vector<int32_t> fitting;
  for (size_t i = 0; i < model->modules().size(); ++i) {
    const std::string& path = model->modules()[i].path;
    if (path == plain) return plain;
    if (leads_to(script.modules, path)) fitting.push_back(static_cast<int32_t>(i));
  }
  if (fitting.size() > 1) return "";
  return fitting.size() == 1 ? module_name(*model, fitting[0]) : plain;
}

LOVELY_PART_API Site module_of(const Call& call, const Model* model) {
  if (call.forward() != nullptr) return module_of(*call.forward(), model);
  if (model != nullptr && model->is_unknown()) model = nullptr;
  const InModel place = model != nullptr ? model->place_of(call) : InModel();
  Site site;
  if (!place.is_exact && call.script) site.module = script_module(*call.script, model);
  if (!site.module.empty()) return site;
  if (place.module != InModel::kNoModule) site.module = module_name(*model, place.module);
  if (place.is_exact) return site;
  if (call.scope) {
    site.last_module = std::exchange(site.module, call.scope->path);
  } else {
    site.is_after = !site.module.empty();
  }
  return site;
}

/// How many of its innermost frames a stack does not share with another.
inline size_t depth_inside(const Stack& stack, const Stack& outer) {
  const auto& own = stack.addresses;
  return static_cast<size_t>(own.rend() - std::mismatch(own.rbegin(), own.rend(),
                                                        outer.addresses.rbegin(),
                                                        outer.addresses.rend())
                                              .first);
}

inline std::vector<Site> frames_of(const Call& call) {
  // A hook, or the backward of a custom function, is the program's own code.
  if (const Call* node = call.node(); node != nullptr && node != &call) {
    std::vector<Site> inside = own_frames(*call.stack, depth_inside(*call.stack, *node->stack));
    if (!inside.empty()) return inside;
  }
  if (call.forward() != nullptr && call.forward()->stack) return frames_of(*call.forward());
  std::vector<Site> frames;
  for (size_t i = 0; call.script && i < call.script->entries.size(); ++i) {
    Site frame;
    frame.function = call.script->entries[i].filename;
    std::tie(frame.file, frame.line) = python_line_of(call.script->entries[i].range);
    if (frame.line > 0 && !is_library_script(frame.file)) frames.push_back(std::move(frame));
  }
  if (!call.stack) return frames;
  std::vector<Site> compiled = own_frames(*call.stack, call.stack->addresses.size());
  std::move(compiled.begin(), compiled.end(), std::back_inserter(frames));
  return frames;
}

LOVELY_PART_API Site site_of(const Call& call, const Model* model) {
  std::vector<Site> frames = frames_of(call);
  Site named = module_of(call, model);
  if (frames.empty()) return named;
  Site site = std::move(frames[0]);
  site.module = std::move(named.module);
  site.is_after = named.is_after;
  site.last_module = std::move(named.last_module);
  std::move(frames.begin() + 1, frames.end(), std::back_inserter(site.callers));
  return site;
}

LOVELY_END_DETAIL
