#pragma once

#include <ATen/core/Tensor.h>

#include <string>

__attribute__((visibility("default"))) std::string line_under_fast_math(const at::Tensor& t);
