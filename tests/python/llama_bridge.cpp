// Runs the port of examples/llama.hpp under a DivergenceTracer, for ctypes.
#include <lovely/divergence.hpp>
#include <lovely/load.hpp>
#include <optional>
#include <string>

#include "../../examples/llama.hpp"

namespace {

std::optional<llama::Llama> llama_port;

/// `way` is "prefill", "chunks", "tokens", "generate" or "follow".
torch::Tensor run_llama(const std::string& way, const torch::Tensor& prompt,
                        const torch::Tensor& all) {
  if (way == "generate") return llama_port->generate(prompt, all.size(1) - prompt.size(1));
  if (way == "follow") return llama_port->follow(all, prompt.size(1));
  llama::Cache cache;
  torch::Tensor logits;
  const int64_t size = way == "tokens" ? 1 : way == "chunks" ? 4 : prompt.size(1);
  for (const torch::Tensor& chunk : prompt.split(size, 1))
    logits = llama_port->forward(chunk, cache, way == "chunks");
  return logits;
}

}  // namespace

extern "C" {

void bridge_load_llama(const char* path, const int* sizes, int is_narrow) {
  llama_port.emplace(llama::Config{sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], sizes[5]});
  llama_port->to(is_narrow != 0 ? torch::kBFloat16 : torch::kFloat);
  lovely::load_into(*llama_port, lovely::load(path).under("model"));
}

/// Returns the report's JSON, and its text after a newline.
const char* bridge_check_llama(const char* path, const char* way, const char* bug, int block,
                               int token, int has_model) {
  const torch::NoGradGuard no_grad;
  const lovely::TensorFile reference = lovely::load(path);
  const torch::Tensor prompt = reference.at("input.input_ids");
  const torch::Tensor all =
      reference.contains("returned:generate") ? reference.at("returned:generate") : prompt;
  llama_port->bug = {bug, block, token};
  std::optional<lovely::DivergenceTracer> tracer;
  has_model != 0 ? tracer.emplace(reference, *llama_port) : tracer.emplace(reference);
  const lovely::Divergence report = tracer->report(run_llama(way, prompt, all));
  static std::string text;
  text = to_json(report) + '\n' + to_string(report);
  return text.c_str();
}

}  // extern "C"
