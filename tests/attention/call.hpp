// A Case's tensors on one back end, and the arguments that name them.
#pragma once

#include "attention/inputs.hpp"
#include "serrate/attention.h"
#include "support/device_tensor.hpp"

namespace attention_tests {

struct Result {
  Array out, lse;
};

// `which` numbers q, k, v and out.
Layout rows_layout(const Case& c, const Sizes& shape, uint64_t which);
// For lse, offsets and lengths.
Layout small_layout(const Case& c, const Sizes& shape);

struct Call {
  Call(const Backend& on, const Inputs& inputs);

  // Runs `args` through the entry that the case names.
  Outcome run() const;
  Result result() const { return {out.read(), lse.read()}; }
  // Overwrites the inputs with others of the same shapes, and poisons the outputs.
  void load(const Inputs& inputs) const;
  serrate_padded_attention_args paddle_args() const;

  Backend backend;
  Case c;
  DeviceTensor q, k, v, fused, out, lse, q_offsets, kv_offsets, q_lengths, kv_lengths;
  DeviceTensor bias, block_bias, relative_bias, alibi, sinks, dropout_state;
  serrate_attention_args args{};
};

}  // namespace attention_tests
