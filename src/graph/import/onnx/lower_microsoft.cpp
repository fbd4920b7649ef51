// ONNX Runtime's activations, norms and products. Each is spelled out, and the passes fuse it in our own way.
#include <algorithm>
#include <numeric>

#include "graph/import/onnx/microsoft.hpp"
#include "serrate/linear.h"
#include "serrate/norm.h"

namespace serrate::graph::onnx {
namespace {

constexpr double kDefaultEpsilon = 1e-12;

Value* activate(Call& call, Value* x, int64_t kind) { return call.add(Op::kActivation, {x}, {{"activation", kind}}); }

Value* times(Call& call, Value* x, double factor) {
  return factor == 1 ? x : call.add(Op::kMultiply, {x, call.scalar(x->dtype(), factor)});
}

template <int64_t kKind>
Values biased_activation(Call& call) {
  return {activate(call, add_bias(call, call.input(0), call.optional(1)), kKind)};
}

Values quick_gelu(Call& call) {
  Value* x = call.input(0);
  const double alpha = call.number("alpha", 1.702);
  if (alpha == 1) return {activate(call, x, SERRATE_ACTIVATION_SILU)};
  return {call.add(Op::kMultiply, {x, call.add(Op::kSigmoid, {times(call, x, alpha)})})};
}

Values fused_matmul(Call& call) {
  const auto operand = [&](size_t index, const char* moves_batch, const char* transposes) {
    Value* x = call.input(index);
    Integers axes(x->rank());
    std::iota(axes.begin(), axes.end(), 0);
    // The first axis, which then holds the rows, goes behind the batch.
    if (call.integer(moves_batch, 0) != 0 && x->rank() > 2) std::rotate(axes.begin(), axes.begin() + 1, axes.end() - 1);
    if (call.integer(transposes, 0) != 0 && x->rank() >= 2) std::swap(axes.end()[-2], axes.back());
    require(is_float(x->dtype()), "input {} is {}, not floats", index, x->type.text());
    return call.transpose(x, axes);
  };
  Value *a = operand(0, "transBatchA", "transA"), *b = operand(1, "transBatchB", "transB");
  return {times(call, multiply(call, a, b), call.number("alpha", 1))};
}

Values fused_gemm(Call& call) {
  const auto is_gemm = [](const Lowering& each) { return std::string_view(each.type) == "Gemm"; };
  Value* product = std::ranges::find_if(network_lowerings(), is_gemm)->lower(call)[0];
  const auto name = call.attribute<std::string>("activation", "");
  if (name == "Relu") return {activate(call, product, SERRATE_ACTIVATION_RELU)};
  require_supported(name == "Tanh" || name == "Sigmoid", "the activation '{:.100}' is not supported", name);
  return {call.add(name == "Tanh" ? Op::kTanh : Op::kSigmoid, {product})};
}

Value* normalize(Call& call, int64_t kind, Value* x, Value* scale, Value* bias) {
  const double epsilon = call.number("epsilon", kDefaultEpsilon);
  require(epsilon >= 0, "epsilon is {}; it must not be negative", epsilon);
  if (x->rank() > 0 && scale->rank() == 1) call.match(x, -1, scale, 0);
  return call.add(Op::kNorm, {x, scale, bias}, {{"kind", kind}, {"epsilon", epsilon}});
}

template <int64_t kKind>
Values skip_norm(Call& call) {
  require_supported(!call.wants(1) && !call.wants(2), "the outputs mean and inv_std_var are not supported");
  constexpr bool kIsRms = kKind == SERRATE_NORM_RMS;
  Value *branch = call.input(0), *stream = call.input(1);
  // Either may be the product that the bias was taken from. That one is computed later than the stream.
  if (stream->id > branch->id) std::swap(branch, stream);
  Value* sum = call.add(Op::kAdd, {add_bias(call, branch, call.optional(kIsRms ? 3 : 4)), stream});
  return {normalize(call, kKind, sum, call.input(2), kIsRms ? nullptr : call.optional(3)), nullptr, nullptr, sum};
}

// The inputs 2 to 6 are the three tables, the scale and the bias. `as_floats(index, x)` converts what comes from one.
template <class AsFloats>
Values embed(Call& call, Value* positions, AsFloats as_floats) {
  call.ignore("mask_index_type");  // It says only whether there is a second output.
  Value* ids = call.input(0);
  require(ids->rank() == 2, "input_ids is {}, not [batch, length]", ids->type.text());
  require((call.optional(1) == nullptr) == (call.optional(4) == nullptr),
          "segment_ids and segment_embedding go together");
  const auto rows = [&](size_t table, Value* chosen) {
    return as_floats(table, call.add(Op::kGather, {call.input(table), chosen}, {{"axis", 0}}));
  };
  for (Value* each : {call.optional(1), call.optional(7), positions}) {
    require(each == nullptr || each->rank() == 2, "the mask and all ids must be [batch, length]");
  }
  Value* words = rows(2, ids);
  if (positions == nullptr) positions = call.reshape(call.range(ids->size(1)), {1, ids->size(1)});
  Value* sum = call.add(Op::kAdd, {words, rows(3, positions)});
  if (Value* segments = call.optional(1)) sum = call.add(Op::kAdd, {sum, rows(4, segments)});
  Value* counts = nullptr;
  if (Value* mask = call.optional(7)) {
    for (const int axis : {0, 1}) call.match(sum, axis, mask, axis);
    Value* ones = call.cast(call.add(Op::kEqual, {mask, call.scalar(mask->dtype(), 1)}), DType::kInt32);
    counts = call.reshape(call.add(Op::kReduceSum, {ones}, {{"shape", Shape{ones->size(0), 1}}}), {ones->size(0)});
  } else {
    counts = call.expand(call.scalar(DType::kInt32, 0), {ids->size(0)});
  }
  Value *scale = as_floats(5, call.input(5)), *bias = as_floats(6, call.input(6));
  return {normalize(call, SERRATE_NORM_LAYER, sum, scale, bias), counts, sum};
}

Values embed_norm(Call& call) {
  return embed(call, call.optional(8), [](size_t, Value* x) { return x; });
}

Values quantized_embed_norm(Call& call) {
  return embed(call, nullptr, [&](size_t index, Value* x) {
    return dequantize(call, {x, call.input(index + 6), call.input(index + 11)});
  });
}

constexpr Lowering kLowerings[] = {
    {"BiasGelu", biased_activation<SERRATE_ACTIVATION_GELU>, 2},
    {"EmbedLayerNormalization", embed_norm, 9},
    {"FastGelu", biased_activation<SERRATE_ACTIVATION_GELU_TANH>, 2},
    {"FusedGemm", fused_gemm, 3},
    {"FusedMatMul", fused_matmul, 2},
    {"Gelu", biased_activation<SERRATE_ACTIVATION_GELU>, 1},
    {"QEmbedLayerNormalization", quantized_embed_norm, 18},
    {"QuickGelu", quick_gelu, 1},
    {"SkipLayerNormalization", skip_norm<SERRATE_NORM_LAYER>, 5},
    {"SkipSimplifiedLayerNormalization", skip_norm<SERRATE_NORM_RMS>, 4},
};

}  // namespace

Value* add_bias(Call& call, Value* x, Value* bias) {
  if (bias == nullptr) return x;
  require(bias->rank() == 1 && x->rank() > 0, "the bias is {}, not a vector for the rows of {}", bias->type.text(),
          x->type.text());
  return call.add(Op::kAdd, {x, bias});
}

std::span<const Lowering> microsoft_lowerings() { return kLowerings; }

}  // namespace serrate::graph::onnx
