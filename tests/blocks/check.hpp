// Runs a block's case on a back end, and judges its results.
#pragma once

#include "blocks/reference.hpp"
#include "serrate/blocks.h"
#include "support/harness.hpp"

namespace block_tests {

// The tensors of a case on one back end.
struct Tensors {
  Tensors(const Backend& on, const BlockInputs& inputs) : backend(on), in(inputs) {
    for (const auto& [name, array] : in.arrays) {
      const bool is_rows = name == "x" || name == "grad_out";
      const Layout layout{is_rows && in.c.has_gaps ? strides_for(array.shape, 3, {1, 0, 2}) : Sizes{}};
      given[name] = input(on, array, layout);
      if (name == "grad_out" || name == "lengths" || name == "offsets") continue;
      const bool has_gaps = in.c.has_gaps && array.shape.size() == 2 && name != "bias";
      results[name] = output(on, array.dtype, array.shape, has_gaps ? Layout{strides_for(array.shape, 5)} : layout);
    }
    results["out"] = output(on, in.c.dtype, in.arrays.at("x").shape);
  }

  template <class Args>
  Args frame() {
    const BlockCase& c = in.c;
    Args args{};
    args.struct_size = sizeof args;
    args.x = given["x"];
    args.out = results["out"];
    args.norm_scale = given["norm_scale"];
    args.norm_bias = given["norm_bias"];
    args.grad_out = given["grad_out"];
    args.grad_x = results["x"];
    args.grad_norm_scale = results["norm_scale"];
    args.grad_norm_bias = results["norm_bias"];
    args.epsilon = kEpsilon;
    args.weight_layout = c.is_in_out ? SERRATE_WEIGHTS_IN_OUT : SERRATE_WEIGHTS_OUT_IN;
    args.norm_kind = c.is_rms ? SERRATE_NORM_RMS : SERRATE_NORM_LAYER;
    args.pre_norm = c.pre_norm ? 1 : 0;
    args.omit_residual = c.omit_residual ? 1 : 0;
    args.dropout_rate = c.rate;
    args.dropout_seed = kSeed;
    args.dropout_offset = kOffset;
    args.dropout_mode = c.downscales ? SERRATE_DROPOUT_DOWNSCALE_IN_INFERENCE : SERRATE_DROPOUT_UPSCALE_IN_TRAINING;
    args.dropout_inference = c.is_inference ? 1 : 0;
    return args;
  }

  serrate_fused_attention_args attention() {
    auto args = frame<serrate_fused_attention_args>();
    args.qkv_weight = given["first_weight"];
    args.qkv_bias = given["first_bias"];
    args.out_weight = given["last_weight"];
    args.out_bias = given["last_bias"];
    args.offsets = given["offsets"];
    args.lengths = given["lengths"];
    args.bias = given["bias"];
    args.heads = kHeads;
    args.kv_heads = static_cast<int32_t>(in.c.kv_heads);
    args.causal = in.c.pre_norm ? 1 : 0;
    args.attention_dropout_rate = in.c.inner_rate;
    args.grad_qkv_weight = results["first_weight"];
    args.grad_qkv_bias = results["first_bias"];
    args.grad_out_weight = results["last_weight"];
    args.grad_out_bias = results["last_bias"];
    args.grad_bias = results["bias"];
    return args;
  }

  serrate_fused_feedforward_args feedforward() {
    auto args = frame<serrate_fused_feedforward_args>();
    args.up_weight = given["first_weight"];
    args.up_bias = given["first_bias"];
    args.gate_weight = given["gate_weight"];
    args.gate_bias = given["gate_bias"];
    args.down_weight = given["last_weight"];
    args.down_bias = given["last_bias"];
    args.activation = in.c.activation;
    args.activation_dropout_rate = in.c.inner_rate;
    args.grad_up_weight = results["first_weight"];
    args.grad_up_bias = results["first_bias"];
    args.grad_gate_weight = results["gate_weight"];
    args.grad_gate_bias = results["gate_bias"];
    args.grad_down_weight = results["last_weight"];
    args.grad_down_bias = results["last_bias"];
    return args;
  }

  Outcome backward(const serrate_fused_attention_args& args) const {
    return run(backend, serrate_fused_attention_backward_workspace_size, serrate_fused_attention_backward, args);
  }
  Outcome backward(const serrate_fused_feedforward_args& args) const {
    return run(backend, serrate_fused_feedforward_backward_workspace_size, serrate_fused_feedforward_backward, args);
  }

  void compare(const Arrays& exact, const Arrays& plain) {
    for (const auto& entry : exact) {
      const std::string& name = entry.first;
      INFO(backend.name, ": ", name);
      CHECK(is_accurate(results[name].read(), entry.second, plain.at(name), name == "out" ? 2 : 3));
    }
  }

  Backend backend;
  const BlockInputs& in;
  std::map<std::string, DeviceTensor> given, results;
};

BlockCase random_case(Random& random, bool is_attention);

// The result and every gradient, on every back end.
void check(const BlockCase& c);
void check(const BlockInputs& inputs);
// The result of an attention block that fills an empty cache, which is paged unless `page_size` is 0. With
// `faults_first`, a call that faults comes before it; no other thread may then use the context, or it could take that
// fault.
void check_with_cache(BlockCase c, int64_t page_size, bool faults_first = false);

}  // namespace block_tests
