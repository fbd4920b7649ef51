// Each file here describes the tensors and options of one family's operations, as its header does. They share this.
#pragma once

#include <algorithm>

#include "../call.hpp"
#include "serrate/serrate.h"

#define RUN(name) c.run(#name, a, serrate_##name##_workspace_size, serrate_##name)
#define ENTRY(name) \
  Entry { #name, name }

namespace fuzz {

std::span<const Entry> attention_operations();
std::span<const Entry> block_operations();
std::span<const Entry> norm_operations();
std::span<const Entry> linear_operations();
std::span<const Entry> jagged_operations();
std::span<const Entry> hstu_operations();

inline constexpr int32_t kF32 = SERRATE_DTYPE_FLOAT32, kF64 = SERRATE_DTYPE_FLOAT64, kI8 = SERRATE_DTYPE_INT8,
                         kI32 = SERRATE_DTYPE_INT32, kI64 = SERRATE_DTYPE_INT64, kBool = SERRATE_DTYPE_BOOL,
                         kF8 = SERRATE_DTYPE_FLOAT8_E4M3;

inline int64_t or_one(Call& c, int64_t size) { return c.flip() ? 1 : size; }

inline Sizes shape_of(const serrate_tensor& tensor) {
  return {tensor.shape, tensor.shape + std::clamp(tensor.rank, 0, SERRATE_MAX_RANK)};
}

void dropout(Call& c, auto& a) {
  if (!c.flip()) return;
  if (c.flip()) c.indices(a.dropout_state, {2}, 9, kI64);
  c.option(a.dropout_rate);
  c.option(a.dropout_seed, 9);
  c.option(a.dropout_offset, 9);
  c.option(a.dropout_mode, 2);
  c.option(a.dropout_inference, 2);
}

}  // namespace fuzz
