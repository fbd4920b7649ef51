// The blocks in training, against a float64 model of the whole block that differentiates itself.
#include "blocks/check.hpp"
#include "support/graph.hpp"

using namespace block_tests;

TEST_SUITE("blocks/backward") {
  TEST_CASE("the result and every gradient are accurate, and NaN in an attention block's padding reaches none") {
    for (uint64_t seed = 1; seed <= static_cast<uint64_t>(setting("SERRATE_TEST_CASES", 30)); ++seed) {
      for (const bool is_attention : {true, false}) {
        INFO("seed ", seed, ", attention: ", is_attention);
        Random random(seed);
        check(random_case(random, is_attention));
      }
    }
  }

  TEST_CASE("a mask of the lowest value may cover every key of a row") {
    for (const int32_t dtype : kFloatTypes) {
      BlockInputs inputs({.is_attention = true, .dtype = dtype, .pre_norm = true});
      Array& bias = inputs.arrays.at("bias");
      for (int64_t i = 0; i < bias.size(); ++i) bias[i] = i % kSlot < 20 ? -largest_finite(dtype) : bias[i];
      check(inputs);
    }
  }

  TEST_CASE("NaN passes through each activation of a feed-forward block") {
    for (const int32_t dtype : kFloatTypes) {
      for (int32_t variant = 0; variant < 20; ++variant) {
        const BlockCase c{.dtype = dtype,
                          .width = variant / 10 == 0 ? 34 : 64,
                          .pre_norm = true,
                          .omit_residual = true,
                          .is_gated = variant % 2 == 1,
                          .activation = variant % 5};
        BlockInputs inputs(c);
        inputs.arrays.at(c.is_gated ? "gate_weight" : "first_weight")[3] = kNaN;
        for (const Backend& backend : backends()) {
          INFO(backend.name, " ", dtype, " variant ", variant);
          Tensors tensors(backend, inputs);
          must(
              run(backend, serrate_fused_feedforward_workspace_size, serrate_fused_feedforward, tensors.feedforward()));
          CHECK(same_bits(tensors.results["out"].read(), filled(dtype, inputs.arrays.at("x").shape, kNaN)));
        }
      }
    }
  }

  TEST_CASE("a block that fills a cache gives the same result, and a fault in its attention advances no length") {
    for (const int64_t page_size : {0, 16}) check_with_cache({.is_attention = true, .pre_norm = true}, page_size, true);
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
      CHECK(fails_with(tensors.backward(tensors.attention()), SERRATE_ERROR_FAULT, ": offsets[2] is 5000"));
      CHECK(tensors.results["x"].guards_intact());
    }
  }
}
