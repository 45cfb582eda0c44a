// C entry points for ctypes. `tensor._cdata` is the very TensorImpl that an extension receives.
#include <torch/optim/adam.h>

#include <lovely/compare.hpp>
#include <lovely/divergence.hpp>
#include <lovely/layers.hpp>
#include <lovely/load.hpp>
#include <lovely/lovely.hpp>
#include <lovely/memory.hpp>
#include <lovely/record.hpp>
#include <lovely/save.hpp>
#include <lovely/shards.hpp>
#include <lovely/table.hpp>
#include <lovely/watch.hpp>
#include <optional>
#include <string>

#if __has_include(<torch/csrc/distributed/c10d/GroupRegistry.hpp>)
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>
#endif

namespace {

at::Tensor tensor_at(c10::TensorImpl* impl) {
  return at::Tensor(
      c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(impl));
}

const char* keep(std::string text) {
  static std::string last;
  last = std::move(text);
  return last.c_str();
}

template <class Run>
std::string error_in(Run run) {
  try {
    run();
    return "";
  } catch (const c10::Error& error) {
    return error.msg();
  }
}

lovely::TensorFile loaded;
std::optional<lovely::DivergenceTracer> port_tracer;
std::optional<lovely::LayerTracer> layer_tracer;
std::optional<lovely::Watch> watch;

std::optional<lovely::Recorder> recorder;

std::vector<std::pair<std::string, at::Tensor>> named_tensors(int count, const char** names,
                                                              c10::TensorImpl** impls) {
  std::vector<std::pair<std::string, at::Tensor>> tensors;
  tensors.reserve(static_cast<size_t>(count));
  for (int i = 0; i < count; ++i) tensors.emplace_back(names[i], tensor_at(impls[i]));
  return tensors;
}

}  // namespace

extern "C" {

const char* bridge_line(c10::TensorImpl* impl, int depth, int color, int precision) {
  lovely::Options options;
  options.depth = depth;
  options.color = color != 0;
  options.precision = precision;
  return keep(to_string(lovely::summarize(tensor_at(impl), options)));
}

void bridge_start_tracing(const char* path) { port_tracer.emplace(lovely::load(path)); }

const char* bridge_stop_tracing(int as_json) {
  const lovely::Divergence report = port_tracer->report();
  port_tracer.reset();
  return keep(as_json != 0 ? to_json(report) : to_string(report));
}

void bridge_start_recording(int count, const char** names, c10::TensorImpl** impls) {
  recorder.emplace(named_tensors(count, names, impls));
}

void bridge_stop_recording(const char* path) {
  recorder->save(path);
  recorder.reset();
}

void bridge_start_layers(int count, const char** names, c10::TensorImpl** impls,
                         int every_operator) {
  layer_tracer.emplace(named_tensors(count, names, impls),
                       lovely::LayerOptions{every_operator != 0});
}

const char* bridge_stop_layers() {
  const lovely::LayerReport report = layer_tracer->report();
  layer_tracer.reset();
  return keep(to_json(report));
}

void bridge_start_watching(const char* tensorboard, const char* json) {
  watch.emplace(lovely::WatchOptions{tensorboard, json});
}

const char* bridge_watch(c10::TensorImpl* impl, int step, const char* name) {
  watch->add(step, name, tensor_at(impl));
  return keep(to_json(*watch));
}

const char* bridge_json(c10::TensorImpl* impl) {
  return keep(to_json(lovely::summarize(tensor_at(impl))));
}

const char* bridge_describe(c10::TensorImpl* impl) {
  return keep(to_json(lovely::describe(tensor_at(impl))));
}

const char* bridge_hash(c10::TensorImpl* impl) {
  return keep(std::to_string(lovely::hash_tensor_data(tensor_at(impl))));
}

/// The caller owns the copy.
c10::TensorImpl* bridge_copy(c10::TensorImpl* impl) {
  return lovely::cast_to_device(tensor_at(impl), at::kCPU).unsafeReleaseTensorImpl();
}

/// Returns the error, or "".
const char* bridge_open(const char* path) {
  return keep(error_in([&] { loaded = lovely::load(path); }));
}

/// The JSON of the open file, or else the error.
const char* bridge_read_all() {
  const std::string error = error_in([] {
    for (const std::string& name : loaded.names()) loaded.at(name);
  });
  return keep(error.empty() ? to_json(loaded) : error);
}

/// The caller owns the handle.
c10::TensorImpl* bridge_loaded(int index) {
  return loaded.at(loaded.names()[static_cast<size_t>(index)]).unsafeReleaseTensorImpl();
}

/// Saves one file as another. Returns the error, or "".
const char* bridge_convert(const char* from, const char* to) {
  return keep(error_in([&] { lovely::save(lovely::load(from), to); }));
}

const char* bridge_table(const char* path) {
  return keep(to_json(lovely::table(lovely::load(path))));
}

const char* bridge_compare(const char* actual, const char* expected) {
  return keep(to_json(lovely::compare(lovely::load(actual), lovely::load(expected))));
}

/// Compares an Adam that has taken two steps on the sum of the sines of [1, 2] with a file.
const char* bridge_compare_adam(const char* path) {
  const at::Tensor weight = at::arange(1.0, 3.0).requires_grad_();
  torch::optim::Adam adam({weight}, torch::optim::AdamOptions(0.1));
  for (int step = 0; step < 2; ++step) {
    weight.mutable_grad() = weight.detach().cos();
    adam.step();
  }
  return keep(to_json(lovely::compare(adam, lovely::load(path))));
}

/// Leaks the rows of `t`, one by one, and writes a snapshot. Returns the report.
const char* bridge_snapshot(c10::TensorImpl* impl, const char* path) {
  const at::Tensor t = tensor_at(impl);
  const lovely::MemoryTracer tracer;
  std::vector<at::Tensor> rows;
  for (const at::Tensor& row : t.unbind()) rows.push_back(row.clone());
  tracer.save_snapshot(path);
  return keep(to_json(tracer.report()));
}

void bridge_save(const char* path, int count, const char** names, c10::TensorImpl** impls) {
  lovely::TensorFile tensors;
  for (int i = 0; i < count; ++i) tensors.insert(tensors.end(), {names[i], tensor_at(impls[i])});
  lovely::save(tensors, path);
}

/// A negative `sci_mode` is unset.
const char* bridge_repr(c10::TensorImpl* impl, int precision, int threshold, int edgeitems,
                        int linewidth, int sci_mode) {
  lovely::PrintOptions options{precision, threshold, edgeitems, linewidth};
  if (sci_mode >= 0) options.sci_mode = sci_mode != 0;
  return keep(lovely::repr(tensor_at(impl), options));
}

#if __has_include(<torch/csrc/distributed/c10d/GroupRegistry.hpp>)
const char* bridge_shards(c10::TensorImpl* impl, const char* group) {
  return keep(
      to_json(lovely::summarize_shards(tensor_at(impl), c10d::resolve_process_group(group))));
}
#endif

}  // extern "C"
