// The blocks in training, against a float64 model of the whole block that differentiates itself.
#include "blocks/reference.hpp"
#include "serrate/blocks.h"
#include "support/graph.hpp"
#include "support/harness.hpp"

using namespace block_tests;

namespace {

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

void check(const BlockCase& c) {
  const BlockInputs inputs(c);
  const Arrays exact = reference(inputs, kFloat64);
  const Arrays plain = reference(inputs, c.dtype);
  for (const Backend& backend : backends()) {
    Tensors tensors(backend, inputs);
    if (c.is_attention) {
      must(run(backend, serrate_fused_attention_workspace_size, serrate_fused_attention, tensors.attention()));
      must(tensors.backward(tensors.attention()));
    } else {
      must(run(backend, serrate_fused_feedforward_workspace_size, serrate_fused_feedforward, tensors.feedforward()));
      must(tensors.backward(tensors.feedforward()));
    }
    tensors.compare(exact, plain);
  }
}

BlockCase random_case(uint64_t seed, bool is_attention) {
  Random random(seed);
  return {.is_attention = is_attention,
          .dtype = kFloatTypes[seed % 3],
          .width = random.pick({37, 64}),
          .is_padded = seed % 2 == 0,
          .has_gaps = seed % 4 == 0,
          .pre_norm = seed / 2 % 2 == 0 ? random.chance(0.3) : random.chance(0.7),
          .omit_residual = random.chance(0.25),
          .is_rms = random.chance(0.3),
          .is_in_out = random.chance(0.4),
          .has_biases = random.chance(0.8),
          .rate = random.pick({0.0, 0.2}),
          .inner_rate = random.pick({0.0, 0.3}),
          .downscales = random.chance(0.3),
          .is_inference = random.chance(0.15),
          .kv_heads = random.pick({1, 2}),
          .is_gated = random.chance(0.5),
          .activation = static_cast<int32_t>(seed % 5),
          .seed = seed};
}

}  // namespace

TEST_SUITE("blocks/backward") {
  TEST_CASE("the result and every gradient are accurate, and NaN in an attention block's padding reaches none") {
    for (uint64_t seed = 1; seed <= static_cast<uint64_t>(setting("SERRATE_TEST_CASES", 30)); ++seed) {
      for (const bool is_attention : {true, false}) {
        INFO("seed ", seed, ", attention: ", is_attention);
        check(random_case(seed, is_attention));
      }
    }
  }

  TEST_CASE("Paddle's QKV weight of rank 4, grad_x in place, and gradients that are not wanted") {
    const BlockInputs inputs({.is_attention = true, .dtype = kFloat32, .kv_heads = kHeads});
    for (const Backend& backend : backends()) {
      Tensors all(backend, inputs);
      must(all.backward(all.attention()));
      Tensors some(backend, inputs);
      serrate_fused_attention_args args = some.attention();
      for (serrate_tensor* tensor : {&args.qkv_weight, &args.grad_qkv_weight, &args.qkv_bias, &args.grad_qkv_bias}) {
        const void* data = reinterpret_cast<void*>(tensor->address);  // NOLINT(performance-no-int-to-ptr)
        *tensor = serrate_dense_tensor(data, kFloat32, tensor->rank + 2, Sizes{3, kHeads, kDim, 64}.data());
      }
      args.grad_x = args.grad_out;
      args.grad_out_weight = args.grad_norm_scale = args.grad_bias = args.out = {};
      must(some.backward(args));
      CHECK(is_close(some.given["grad_out"].read(), all.results["x"].read(), 1e-4));
      for (const char* name : {"first_weight", "first_bias", "last_bias"}) {
        CHECK(is_close(some.results[name].read(), all.results[name].read(), 1e-4));
      }
    }
  }

  TEST_CASE("without tokens, the parameters' gradients are zero") {
    const BlockInputs inputs({.is_gated = true});
    for (const Backend& backend : backends()) {
      Tensors tensors(backend, inputs);
      serrate_fused_feedforward_args args = tensors.feedforward();
      args.x = args.grad_out = args.grad_x = shape_only(kFloat16, {0, 64});
      must(tensors.backward(args));
      for (const char* name : {"first_weight", "gate_bias", "last_weight", "last_bias", "norm_scale"}) {
        CHECK(is_close(tensors.results[name].read(), filled(kFloat16, inputs.arrays.at(name).shape), 0));
      }
    }
  }

  TEST_CASE("a captured backward pass follows new offsets and a new dropout state" * needs_gpu()) {
    const BlockInputs inputs({.is_attention = true, .rate = 0.2, .inner_rate = 0.2});
    Arrays exact = reference(inputs, kFloat64);
    exact.erase("out");
    for (const Backend& backend : gpu_backends()) {
      Tensors tensors(backend, inputs);
      serrate_fused_attention_args args = tensors.attention();
      const DeviceTensor state = input(backend, vector_of(kInt64, {0, 0}));
      args.dropout_state = state;
      args.dropout_seed = args.dropout_offset = 0;
      int64_t bytes = 0;
      must(serrate_fused_attention_backward_workspace_size(backend.context, &args, &bytes));
      const DeviceTensor workspace = workspace_of(backend, bytes);
      tensors.given["offsets"].write(vector_of(kInt32, {0, 10, 20, 30}));
      const Graph graph(backend, [&] {
        must(serrate_fused_attention_backward(backend.context, &args, workspace.data(), bytes, backend.stream));
      });
      tensors.given["offsets"].write(inputs.arrays.at("offsets"));
      state.write(vector_of(kInt64, {kSeed, kOffset}));
      must(graph.replay());
      tensors.compare(exact, reference(inputs, kFloat16));
    }
  }

  TEST_CASE("bad offsets and wrong arguments are named") {
    const BlockInputs inputs({.is_attention = true});
    for (const Backend& backend : backends()) {
      Tensors tensors(backend, inputs);
      const auto refuses = [&](const char* part, auto change) {
        serrate_fused_attention_args args = tensors.attention();
        change(args);
        return fails_with(tensors.backward(args), SERRATE_ERROR_INVALID_ARGUMENT, part);
      };
      CHECK(refuses("grad_out is absent", [](auto& args) { args.grad_out = {}; }));
      CHECK(refuses("grad_x is absent", [](auto& args) { args.grad_x = {}; }));
      CHECK(refuses("grad_x overlaps x", [](auto& args) { args.grad_x = args.x; }));
      CHECK(refuses("it must have the shape of out_weight", [](auto& args) { args.grad_out_weight.shape[0] = 5; }));
      CHECK(refuses("grad_out_bias is given without out_bias", [](auto& args) { args.out_bias = {}; }));
      CHECK(refuses("attention_dropout_rate is 2", [](auto& args) { args.attention_dropout_rate = 2; }));
      tensors.given["offsets"].write(vector_of(kInt32, {0, 30, 5000, 9}));
      CHECK(fails_with(tensors.backward(tensors.attention()), SERRATE_ERROR_FAULT, "q_offsets[2] is 5000"));
      CHECK(tensors.results["x"].guards_intact());
    }
  }
}
