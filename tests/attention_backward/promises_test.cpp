// What every operation promises: accuracy, isolation, errors, the same bits, and graphs.
#include "attention_backward/check.hpp"
#include "serrate/memory.h"
#include "support/graph.hpp"

using namespace attention_tests;

namespace {

using Args = serrate_attention_backward_args;

void check_same_bits(const Case& c, int repeats) {
  const Inputs inputs(c);
  const BackwardReference reference(inputs, {.deterministic = true});
  for (const Backend& backend : backends()) {
    INFO(backend.name, ": ", describe(c));
    const BackwardCall call(backend, inputs, reference);
    check(call, inputs, reference);
    const Gradients first = call.result();
    for (int repeat = 0; repeat < (backend.is_gpu ? repeats : 2); ++repeat) {
      must(call.run());
      const Gradients again = call.result();
      for (int which = 0; which < kGradients; ++which) expect(same_bits(again[which], first[which]));
    }
  }
}

// The reference is too slow for these sizes, so the inputs are noise, and out and lse come from the forward pass.
struct LargeCall {
  LargeCall(const Backend& on, const Inputs& inputs, const Array& upstream) : forward(on, inputs) {
    must(forward.run());
    grad_out = input(on, upstream);
    const serrate_attention_args& known = forward.args;
    args = {.struct_size = sizeof args,
            .grad_out = grad_out,
            .q = known.q,
            .k = known.k,
            .v = known.v,
            .out = known.out,
            .lse = known.lse,
            .grad_q = grad_q = output(on, inputs.c.dtype, inputs.q.shape),
            .grad_k = grad_k = output(on, inputs.c.dtype, inputs.k.shape),
            .grad_v = grad_v = output(on, inputs.c.dtype, inputs.v.shape),
            .q_offsets = known.q_offsets,
            .left_span = known.left_span,
            .causal = known.causal,
            .deterministic = 1,
            .dropout_rate = known.dropout_rate,
            .dropout_seed = known.dropout_seed,
            .dropout_offset = known.dropout_offset};
  }

  void run() const {
    must(harness::run(forward.backend, serrate_attention_backward_workspace_size, serrate_attention_backward, args));
  }

  // The bytes of all three gradients.
  std::string bytes() const {
    std::string all;
    for (const DeviceTensor* gradient : {&grad_q, &grad_k, &grad_v}) {
      const serrate_tensor& raw = gradient->raw();
      std::string part(product({raw.shape, raw.shape + raw.rank}) * dtype_bytes(raw.dtype), 0);
      must(serrate_copy_to_host(forward.backend.context, part.data(), gradient->data(), std::ssize(part),
                                forward.backend.stream));
      all += part;
    }
    return all;
  }

  Call forward;
  DeviceTensor grad_out, grad_q, grad_k, grad_v;
  Args args{};
};

// Without a GPU the window is narrow, which keeps the positions and spares the time.
void check_long_dropout(const Backend& backend) {
  constexpr int64_t kLength = 65536, kDim = 32;
  Inputs inputs({.queries = {kLength},
                 .dim = kDim,
                 .left_span = backend.is_gpu ? 0 : 40,
                 .causal = !backend.is_gpu,
                 .dropout = {.rate = 0.5}});
  Array upstream = Random(5).normals(kFloat16, inputs.out_shape());
  for (Array* rows : {&inputs.q, &inputs.k, &inputs.v, &upstream}) {
    for (int64_t i = 0; i < rows->size(); ++i) (*rows)[i] = (*rows)[i - i / kDim % 2 * kDim];
  }
  const LargeCall call(backend, inputs, upstream);
  const Array out = call.forward.out.read();
  int64_t alike = 0;
  for (int64_t i = 0; i < out.size(); i += 2 * kDim) alike += out[i] == out[i + kDim] ? 1 : 0;
  CHECK(alike < kLength / 100);
  // For any weights W, <W^T out, v> = <out, W v> = <out, out>. Another mask in the backward pass would halve it.
  call.grad_out.write(out);
  call.run();
  const Array grad_v = call.grad_v.read();
  for (const int64_t head : {0, 1}) {
    double found = 0, wanted = 0;
    for (int64_t i = 0; i < out.size(); ++i) {
      found += i / kDim % 2 == head ? grad_v[i] * inputs.v[i] : 0;
      wanted += i / kDim % 2 == head ? out[i] * out[i] : 0;
    }
    CHECK(std::abs(found / wanted - 1) < 0.01);
  }
}

}  // namespace

TEST_SUITE("attention_backward/promises") {
  TEST_CASE("after the library's own forward pass, the error is at most three times a plain implementation's") {
    for (const int32_t dtype : kFloatTypes) {
      for (const bool is_shaped : {false, true}) {
        Case c{.queries = {300, 9, 40, 140, 64, 25}, .dtype = dtype, .heads = 4, .kv_heads = 2};
        if (is_shaped) {
          c.causal = true;
          c.bias = {Fill::kNormal, "1hqk"};
          c.relative_bias = {Fill::kNormal, "he"};
          c.dropout.rate = 0.1;
        }
        const Inputs inputs(c);
        const BackwardReference reference(inputs, {});
        for (const Backend& backend : backends()) {
          const BackwardCall call(backend, inputs, reference);
          must(call.forward.run());
          must(call.run());
          const Gradients found = call.result();
          for (int which = 0; which < kGradients; ++which) {
            INFO(backend.name, ": ", doctest::String(kGradientNames[which]), " of ", describe(c));
            if (found[which]) expect(is_accurate(found[which], reference.exact[which], reference.plain[which], 3));
          }
        }
      }
    }
  }

  TEST_CASE("NaN and Inf stay in their own sequence") {
    for (const Storage storage : {Storage::kPacked, Storage::kPackedWithLengths, Storage::kPadded}) {
      check_backward_variants({.queries = {4, 5, 9, 70, 140, 131, 3, 20, 66},
                               .keys = {6, 3, 20, 150, 129, 75, 2, 37, 70},
                               .q_storage = storage,
                               .causal = storage == Storage::kPadded,
                               .padding = storage == Storage::kPadded ? kInfinity : kNaN,
                               .spoiled = {0, 2, 4, 6, 8}},
                              {.grad_lse = true});
    }
    Case many{.queries = Random(1).lengths(160, 1, 70), .heads = 2, .kv_heads = 1, .dim = 32};
    for (int64_t b = 0; b < many.batch(); b += 2) many.spoiled.push_back(b);
    check_backward(many);
  }

  TEST_CASE("sequences without queries do not hang, and their keys get zeros") {
    for (const int64_t dim : {128, 256}) {
      check_backward({.queries = {0, 0, 130}, .keys = {0, 3, 257}, .dtype = kBFloat16, .heads = 4, .dim = dim});
    }
  }

  TEST_CASE("rows before the first offset and after the last get zeros") {
    check_backward_variants({.queries = {20, 30}, .capacity = 64});
    check_backward_variants({.queries = {20, 130}, .first_offset = 70, .spare_rows = 140});
  }

  TEST_CASE("more than 65,535 sequences") {
    check_backward({.queries = Sizes(70000, 1), .keys = Sizes(70000, 2), .heads = 1, .dim = 8});
  }

  TEST_CASE("each gradient may be misaligned alone, and all may be slices of one array") {
    const Inputs inputs({.queries = {9, 140}});
    const BackwardReference reference(inputs, {});
    for (const Backend& backend : backends()) {
      for (int which = 0; which < 4; ++which) {
        CAPTURE(which);
        BackwardCall call(backend, inputs, reference);
        if (which == 3) {
          call.args.grad_out = call.grad_out = input(backend, reference.grad_out, {.misalignment = 1});
        } else {
          call.args.*std::array{&Args::grad_q, &Args::grad_k, &Args::grad_v}[which] = call.gradients[which] =
              output(backend, kFloat16, inputs.q.shape, {.misalignment = 1});
        }
        check(call, inputs, reference);
      }
      BackwardCall call(backend, inputs, reference);
      const DeviceTensor fused = output(backend, kFloat16, {149, 6, 64});
      call.args.grad_q = slice(fused, 1, 0, 2);
      call.args.grad_k = slice(fused, 1, 2, 4);
      call.args.grad_v = slice(fused, 1, 4, 6);
      must(call.run());
      const Array all = fused.read();
      Gradients found{inputs.q, inputs.k, inputs.v};
      for (int64_t i = 0; i < all.size(); ++i) found[i / 128 % 3][i / 384 * 128 + i % 128] = all[i];
      expect(matches(found, inputs, reference));
    }
  }

  TEST_CASE("the deterministic option gives the same bits in every gradient") {
    check_same_bits({.queries = {420, 9, 150}, .heads = 4, .kv_heads = 1, .causal = true}, 10);
    // A GPU has room for fewer copies of the table than there are sequences, and then for one each.
    for (const int64_t radius : {700, 20}) {
      check_same_bits(
          {.queries = {70, 9, 0, 30, 4, 66, 2}, .dim = 32, .relative_bias = {Fill::kNormal, "he"}, .radius = radius},
          10);
    }
    check_same_bits({.queries = {200, 9, 150, 30},
                     .dtype = kFloat32,
                     .dim = 32,
                     .bias = {Fill::kNormal, "qk"},
                     .block_bias = {Fill::kNormal, "e"},
                     .relative_bias = {Fill::kNormal, "e"},
                     .sinks = {Fill::kNormal, "h"}},
                    10);
  }

  TEST_CASE("the deterministic option holds over a hundred long calls" * needs_gpu()) {
    for (const int64_t dim : {128, 256}) {
      const Inputs inputs(
          {.queries = {2000, 777}, .dtype = kBFloat16, .heads = 8, .kv_heads = 2, .dim = dim, .causal = true});
      const Array upstream = Random(2).normals(kBFloat16, inputs.out_shape());
      for (const Backend& backend : gpu_backends()) {
        INFO(backend.name, ", dim ", dim);
        const LargeCall call(backend, inputs, upstream);
        int64_t bytes = 0;
        must(serrate_attention_backward_workspace_size(backend.context, &call.args, &bytes));
        const DeviceTensor workspace = workspace_of(backend, bytes);
        call.run();
        const std::string first = call.bytes();
        int differing = 0;
        for (int repeat = 0; repeat < 100; ++repeat) {
          must(serrate_attention_backward(backend.context, &call.args, workspace.data(), bytes, backend.stream));
          differing += call.bytes() != first ? 1 : 0;
        }
        CHECK(differing == 0);
      }
    }
  }

  TEST_CASE("at 65,536 tokens, equal heads get different masks, and the backward pass uses the same ones") {
    for (const Backend& backend : backends()) {
      CAPTURE(backend.name);
      check_long_dropout(backend);
    }
  }

  TEST_CASE("a grad_out whose rows are 2^21 elements apart" * needs_gpu()) {
    const Inputs inputs({.queries = {1050, 50}, .dtype = kBFloat16});
    const BackwardReference reference(inputs, {});
    for (const Backend& backend : gpu_backends()) {
      constexpr int64_t kStride = 1 << 21, kRowBytes = 256;
      const auto memory = allocate(backend, 1100 * kStride * 2);
      BackwardCall call(backend, inputs, reference);
      for (int64_t row = 0; row < 1100; ++row) {
        must(serrate_copy_on_device(backend.context, memory.get() + row * kStride * 2,
                                    static_cast<char*>(call.grad_out.data()) + row * kRowBytes, kRowBytes,
                                    backend.stream));
      }
      call.args.grad_out.address = reinterpret_cast<intptr_t>(memory.get());
      call.args.grad_out.strides[0] = kStride;
      check(call, inputs, reference);
    }
  }

  TEST_CASE("a captured graph follows lengths and a dropout state that change" * needs_gpu()) {
    for (Case c : {Case{.dtype = kBFloat16, .kv_heads = 1, .dim = 128, .causal = true},
                   Case{.relative_bias = {Fill::kNormal, "he"}, .dropout = {.rate = 0.2, .has_state = true}}}) {
      c.capacity = 300;
      c.queries = {100, 100, 100};
      const Inputs captured(c);
      for (const Backend& backend : gpu_backends()) {
        const BackwardCall call(backend, captured, {captured, {}});
        int64_t bytes = 0;
        must(serrate_attention_backward_workspace_size(backend.context, &call.args, &bytes));
        const DeviceTensor workspace = workspace_of(backend, bytes);
        const Graph graph(backend, [&] {
          must(serrate_attention_backward(backend.context, &call.args, workspace.data(), bytes, backend.stream));
        });
        for (const Sizes& lengths : {Sizes{290, 0, 10}, Sizes{3, 9, 20}, Sizes{0, 0, 0}, Sizes{100, 150, 50}}) {
          Case next = c;
          next.queries = lengths;
          next.seed += lengths[0];
          INFO(backend.name, ": replay of ", describe(next));
          const Inputs inputs(next);
          const BackwardReference reference(inputs, {});
          call.load(inputs, reference);
          must(graph.replay());
          expect(matches(call.result(), inputs, reference));
        }
      }
    }
  }

  TEST_CASE("bad offsets and lengths are reported, and touch no foreign memory") {
    const Inputs inputs({.queries = {5, 140, 20, 35},
                         .keys = {5, 140, 20, 35},
                         .q_storage = Storage::kPacked,
                         .block_bias = {Fill::kNormal, "e"}});
    const BackwardReference reference(inputs, {});
    for (const Backend& backend : backends()) {
      BackwardCall call(backend, inputs, reference);
      const auto check_fault = [&](const DeviceTensor& tensor, const Sizes& values, const std::string& message) {
        INFO(backend.name, ": ", message);
        call.load(inputs, reference);
        tensor.write(vector_of(kInt32, values));
        expect(fails_with(call.run(), SERRATE_ERROR_FAULT, message));
        for (int which : {kGradQ, kGradK, kGradV, kGradBlockBias}) expect(call.gradients[which].guards_intact());
      };
      const Call& forward = call.forward;
      check_fault(forward.q_offsets, {0, 5, 145, 144, 200}, "fault in attention_backward: q_offsets[3] is 144;");
      check_fault(forward.q_offsets, {-1, 5, 145, 165, 200}, "q_offsets[0] is -1;");
      check_fault(forward.q_offsets, {0, 200, 0, 200, 0}, "q_offsets[2] is 0;");
      check_fault(forward.kv_offsets, {0, 5, 145, 165, INT32_MAX}, "kv_offsets[4] is 2147483647;");
      check_fault(forward.kv_offsets, {0, 0, 200, 200, 200}, "the block of sequence 1 ends at element 28000,");
      call.load(inputs, reference);
      const DeviceTensor status = output(backend, kInt64, {SERRATE_STATUS_SIZE});
      call.args.status = status;
      check(call, inputs, reference);
      CHECK(same_bits(status.read(), filled(kInt64, {SERRATE_STATUS_SIZE})));
    }
  }

  TEST_CASE("wrong arguments are refused by name") {
    const Inputs inputs({.queries = {5, 9}, .bias = {Fill::kNormal, "qk"}, .block_bias = {Fill::kBool, "e"}});
    const BackwardReference reference(inputs, {});
    for (const Backend& backend : backends()) {
      BackwardCall call(backend, inputs, reference);
      const Args good = call.args;
      const auto refuses = [&](serrate_tensor Args::*field, const serrate_tensor& value, const char* message,
                               int32_t code = SERRATE_ERROR_INVALID_ARGUMENT) {
        call.args = good;
        call.args.*field = value;
        expect(fails_with(call.run(), code, message));
      };
      const DeviceTensor floats = output(backend, kFloat32, {16, 32});
      refuses(&Args::lse, {}, "lse");
      refuses(&Args::grad_out, {}, "grad_out");
      refuses(&Args::grad_k, {}, "grad_k");
      refuses(&Args::grad_v, slice(good.grad_v, 0, 0, 13), "grad_v has shape [13, 2, 64]; it must have the shape of v");
      refuses(&Args::grad_q, shape_only(kFloat32, inputs.q.shape), "grad_q");
      refuses(&Args::grad_q, good.grad_out, "grad_q overlaps grad_out");
      refuses(&Args::grad_lse, floats, "grad_lse");
      refuses(&Args::grad_sinks, floats, "grad_sinks is given without sinks");
      refuses(&Args::grad_block_bias, floats, "block_bias is bool, which has no gradient");
      refuses(&Args::grad_bias, slice(floats, 1, 0, 16), "grad_bias has gaps", SERRATE_ERROR_UNSUPPORTED);
      call.args = good;
      call.args.dropout_rate = 1.5;
      expect(fails_with(call.run(), SERRATE_ERROR_INVALID_ARGUMENT, "dropout_rate is 1.5"));
    }
  }

  TEST_CASE("the workspace is at most a float32 copy of the gradients") {
    for (const Backend& backend : backends()) {
      constexpr int64_t kTokens = 1 << 20, kHeads = 8, kDim = 64;
      const serrate_tensor rows = shape_only(kBFloat16, {kTokens, kHeads, kDim});
      for (const int32_t deterministic : {0, 1}) {
        const Args args{.struct_size = sizeof args,
                        .grad_out = rows,
                        .q = rows,
                        .k = rows,
                        .v = rows,
                        .out = rows,
                        .lse = shape_only(kFloat32, {kHeads, kTokens}),
                        .grad_q = rows,
                        .grad_k = rows,
                        .grad_v = rows,
                        .q_offsets = shape_only(kInt32, {20001}),
                        .deterministic = deterministic};
        int64_t bytes = 0;
        must(serrate_attention_backward_workspace_size(backend.context, &args, &bytes));
        CHECK(bytes <= 3 * kTokens * kHeads * kDim * 4);
      }
    }
  }
}
