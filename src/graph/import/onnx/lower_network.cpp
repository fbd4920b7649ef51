// ONNX's products, softmax, norms and attention.
#include <cmath>
#include <numeric>

#include "graph/import/onnx/microsoft.hpp"
#include "graph/operators/attention.hpp"
#include "serrate/attention.h"
#include "serrate/norm.h"

namespace serrate::graph::onnx {
namespace {

Value* scaled(Call& call, Value* x, double factor) {
  return factor == 1 ? x : call.add(Op::kMultiply, {x, call.scalar(x->dtype(), factor)});
}

Value* multiply_matrices(Call& call, Value* a, Value* b) {
  call.match(a, -1, b, -2);
  call.match_broadcast(a, b, 2);
  return call.add(Op::kMatMul, {a, b});
}

Value* multiply_floats(Call& call, Value* a, Value* b) {
  require_supported(is_float(a->dtype()) || is_float(b->dtype()), "a product of integers is not supported");
  return multiply(call, a, b);
}

Values gemm(Call& call) {
  const auto matrix = [&](size_t index, const char* flag) {
    Value* x = call.input(index);
    Integers axes(x->rank());
    std::iota(axes.begin(), axes.end(), 0);
    if (call.integer(flag, 0) != 0 && x->rank() >= 2) std::swap(axes.end()[-2], axes.back());
    return call.transpose(x, axes);
  };
  Value *a = matrix(0, "transA"), *b = matrix(1, "transB"), *c = call.optional(2);
  require(b->rank() == 2, "input 1 is {}, not a matrix", b->type.text());
  Value* result = scaled(call, multiply_floats(call, a, b), call.number("alpha", 1));
  const double beta = call.number("beta", 1);
  return {c == nullptr || beta == 0 ? result : call.add(Op::kAdd, {result, scaled(call, c, beta)})};
}

// Applies `along(x, axis)`. Before opset 13, the axis stands for all those from it on.
template <class Along>
Values by_rows(Call& call, Along along) {
  Value* x = call.input(0);
  const int axis = call.axis(x->rank(), call.opset() < 13 ? 1 : -1);
  if (call.opset() >= 13 || axis == x->rank() - 1) return {along(x, axis)};
  return {call.reshape(along(call.reshape(x, flattened(x->shape(), axis)), 1), x->shape())};
}

Value* reduce_axis(Call& call, Op op, Value* x, int axis) {
  Shape shape = x->shape();
  shape[axis] = 1;
  return call.add(op, {x}, {{"shape", shape}});
}

Values softmax(Call& call) {
  return by_rows(call, [&](Value* x, int axis) { return call.add(Op::kSoftmax, {x}, {{"axis", axis}}); });
}

Values log_softmax(Call& call) {
  return by_rows(call, [&](Value* x, int axis) {
    Value* shifted = call.add(Op::kSubtract, {x, reduce_axis(call, Op::kReduceMax, x, axis)});
    Value* total = reduce_axis(call, Op::kReduceSum, call.add(Op::kExp, {shifted}), axis);
    return call.add(Op::kSubtract, {shifted, call.add(Op::kLog, {total})});
  });
}

Values norm(Call& call, int64_t kind) {
  Value *x = call.input(0), *scale = call.input(1), *bias = call.optional(2);
  const int axis = call.axis(x->rank(), -1);
  const double epsilon = call.number("epsilon", 1e-5);
  require(epsilon >= 0, "epsilon is {}; it must not be negative", epsilon);
  const int64_t stash_type = call.integer("stash_type", 1);  // Only the outputs: nothing is summed below float32.
  if (scale->rank() == 1 && scale->size(0) != 1) call.match(x, -1, scale, 0);

  const Shape row(x->shape().begin() + axis, x->shape().end());
  const Dim width = product(row);
  Shape shape(x->shape().begin(), x->shape().begin() + axis), statistics = shape;
  shape.push_back(width);
  statistics.resize(x->rank(), 1);
  const auto fits = [&](const Value* parameter) {
    return parameter == nullptr || parameter->type == Type{x->dtype(), row};
  };
  const bool fused = fits(scale) && fits(bias);
  const auto vector = [&](Value* parameter) { return fused && parameter ? call.reshape(parameter, {width}) : nullptr; };
  Value* y = call.add(Op::kNorm, {call.reshape(x, shape), vector(scale), vector(bias)},
                      {{"kind", kind}, {"epsilon", epsilon}});
  y = call.reshape(y, x->shape());
  if (!fused) y = call.add(Op::kMultiply, {call.cast(y, scale->dtype()), scale});
  if (!fused && bias != nullptr) y = call.add(Op::kAdd, {y, bias});
  if (kind == SERRATE_NORM_RMS || call.output_count() == 1) return {y};

  Value* wide = call.cast(x, DType::kFloat32);
  Value* mean = call.add(Op::kReduceMean, {wide}, {{"shape", statistics}});
  Value* centred = call.add(Op::kSubtract, {wide, mean});
  Value* variance = call.add(Op::kReduceMean, {call.add(Op::kMultiply, {centred, centred})}, {{"shape", statistics}});
  Value* deviation = call.add(Op::kSqrt, {call.add(Op::kAdd, {variance, call.scalar(DType::kFloat32, epsilon)})});
  Value* inverse = call.add(Op::kDivide, {call.scalar(DType::kFloat32, 1), deviation});
  return {y, call.cast(mean, to_dtype(stash_type)), call.cast(inverse, to_dtype(stash_type))};
}

// Between [batch, heads, length, size] and [batch, length, heads, size].
Value* swap_heads(Call& call, Value* x) { return call.transpose(x, {0, 2, 1, 3}); }

// An input as [batch, length, heads, size].
Value* split_heads(Call& call, Value* x, const char* attribute) {
  const int64_t heads = call.integer(attribute, 0);
  if (x->rank() == 4) return swap_heads(call, x);
  require(x->rank() == 3 && heads > 0, "{} must have rank 4, or rank 3 and {}", x->type.text(), attribute);
  return call.reshape(x, {x->size(0), x->size(1), heads, x->size(2) / heads});
}

// The inverse, for a result that is laid out as `like` is.
Value* join_heads(Call& call, Value* x, const Value* like) {
  return like->rank() == 4 ? swap_heads(call, x) : call.reshape(x, {x->size(0), x->size(1), x->size(2) * x->size(3)});
}

Values rotary_embedding(Call& call) {
  Value* x = split_heads(call, call.input(0), "num_heads");
  const int64_t given = call.integer("rotary_embedding_dim", 0);
  const Dim rotated = given == 0 ? x->size(3) : given, half = rotated / 2;
  call.check(min(is_equal(half * 2, rotated), 1 - max(is_less(x->size(3), rotated), is_less(rotated, 0))),
             "the rotated size must be even, and within the head");
  const auto angles = [&](Value* table) {
    if (Value* positions = call.optional(3)) table = call.add(Op::kGather, {table, positions}, {{"axis", 0}});
    require(table->rank() == 3, "the cosines and sines must be [batch, length, size / 2]");
    return call.reshape(table, {table->size(0), table->size(1), 1, table->size(2)});
  };
  Value *cos = angles(call.input(1)), *sin = angles(call.input(2));
  const bool interleaved = call.integer("interleaved", 0) != 0;
  Value* real = call.slice(x, 3, 0, half, interleaved ? 2 : 1);
  Value* imaginary = call.slice(x, 3, interleaved ? 1 : half, half, interleaved ? 2 : 1);
  const auto times = [&](Value* a, Value* b) { return call.add(Op::kMultiply, {a, b}); };
  Values parts{call.add(Op::kSubtract, {times(real, cos), times(imaginary, sin)}),
               call.add(Op::kAdd, {times(real, sin), times(imaginary, cos)})};
  Shape shape = x->shape();
  for (Value*& part : parts) {
    if (interleaved) part = call.reshape(part, {shape[0], shape[1], shape[2], half, 1});
  }
  shape[3] = rotated;
  Value* y = call.reshape(call.add(Op::kConcat, parts, {{"axis", interleaved ? 4 : 3}}), shape);
  if (rotated != x->size(3))
    y = call.add(Op::kConcat, {y, call.slice(x, 3, rotated, x->size(3) - rotated)}, {{"axis", 3}});
  return {join_heads(call, y, call.input(0))};
}

// ONNX's Attention, of opset 23 onward.
class Attention {
 public:
  explicit Attention(Call& call)
      : call_(call),
        q_(split_heads(call, call.input(0), "q_num_heads")),
        k_(extend(split_heads(call, call.input(1), "kv_num_heads"), call.optional(4))),
        v_(extend(split_heads(call, call.input(2), "kv_num_heads"), call.optional(5))),
        softcap_(std::max(call.number("softcap", 0), 0.0)) {
    require((call.optional(4) == nullptr) == (call.optional(5) == nullptr), "past_key and past_value go together");
    require(call.optional(4) == nullptr || call.optional(6) == nullptr,
            "past_key and nonpad_kv_seqlen exclude each other");
    require(is_float(q_->dtype()), "q is {}, not floats", call.input(0)->type.text());
    call.ignore("softmax_precision");  // The fused softmax is in float32, and the other in at least that.
    for (const int axis : {0, 3}) call.match(q_, axis, k_, axis);
    for (const int axis : {0, 1, 2}) call.match(k_, axis, v_, axis);
    require_supported(q_->size(2).is_constant() && k_->size(2).is_constant() && q_->size(3).is_constant(),
                      "the counts and the size of the heads must be fixed");
    scale_ = call.number("scale", 1 / std::sqrt(static_cast<double>(q_->size(3).constant())));
  }

  Values lower() {
    const bool causal = call_.integer("is_causal", 0) != 0;
    const int64_t mode = call_.integer("qk_matmul_output_mode", 0);
    require(mode >= 0 && mode <= 3, "qk_matmul_output_mode is {}; it must be 0 to 3", mode);
    const bool fused = q_->dtype() != DType::kFloat64 && v_->dtype() == q_->dtype() && !call_.wants(3) &&
                       std::max(q_->size(3).most(), v_->size(3).most()) <= kMaxFusedHeadSize;
    // The kernel's diagonal starts at the first key, or ends at the last.
    const bool extends_past = call_.optional(4) != nullptr && call_.optional(4)->size(2) + q_->size(1) == k_->size(1);
    const bool kernel_is_causal =
        causal && fused && call_.optional(6) == nullptr && (extends_past || !call_.optional(4));
    Value* bias = hide(given_mask(), visible(causal && !kernel_is_causal));
    Values steps(4);
    Value* y = fused
                   ? call_.add(Op::kAttention, {q_, k_, v_, bias},
                               {{"scale", scale_},
                                {"softcap", softcap_},
                                {"causal", int64_t{kernel_is_causal}},
                                {"align", int64_t{extends_past ? SERRATE_ALIGN_BOTTOM_RIGHT : SERRATE_ALIGN_TOP_LEFT}}})
                   : step_by_step(bias, steps);
    return {join_heads(call_, y, call_.input(0)), swap_heads(call_, k_), swap_heads(call_, v_), steps[mode]};
  }

 private:
  Value* extend(Value* x, Value* past) {
    if (past == nullptr) return x;
    past = swap_heads(call_, past);
    for (const int axis : {0, 2, 3}) call_.match(x, axis, past, axis);
    return call_.add(Op::kConcat, {past, x}, {{"axis", 1}});
  }

  Value* hidden_value(DType dtype) { return call_.scalar(dtype, dtype == DType::kBool ? 0 : -INFINITY); }

  // attn_mask with rank 4.
  Value* given_mask() {
    Value* mask = call_.optional(3);
    if (mask == nullptr) return nullptr;
    require(mask->rank() >= 1 && mask->rank() <= 4, "attn_mask is {}; its rank must be 1 to 4", mask->type.text());
    Shape shape = mask->shape();
    shape.insert(shape.begin(), 4 - shape.size(), 1);
    mask = call_.reshape(mask->dtype() == DType::kBool ? mask : call_.cast(mask, q_->dtype()), shape);
    const std::pair<Value**, int> owners[] = {{&q_, 0}, {&q_, 2}, {&q_, 1}};
    for (int axis = 0; axis < 3; ++axis) {
      const Dim size = (*owners[axis].first)->size(owners[axis].second);
      if (mask->size(axis) == 1 || mask->size(axis) == size) continue;
      if (size.is_constant()) {
        mask = call_.stretch(mask, axis, size);
      } else {
        call_.match(*owners[axis].first, owners[axis].second, mask, axis);
      }
    }
    return for_every_key(mask);
  }

  // A mask that is short of keys hides the rest.
  Value* for_every_key(Value* mask) {
    const Dim keys = k_->size(1);
    if (mask->size(3) == 1 || mask->size(3) == keys) return mask;
    // Opset 24 brought short masks. Before it, a size that is 1 in some run can only broadcast.
    const Dim repeats = call_.opset() < 24 ? is_equal(mask->size(3), 1) : 0;
    mask = call_.slice(mask, 3, 0, select(repeats, keys, mask->size(3)), 1 - repeats);
    call_.check(1 - is_less(keys, mask->size(3)), "attn_mask must not be longer than the keys");
    Shape rest = mask->shape();
    rest[3] = keys - rest[3];
    return call_.add(Op::kConcat, {mask, call_.expand(hidden_value(mask->dtype()), rest)}, {{"axis", 3}});
  }

  // -1 for no bound.
  int64_t window(const char* name) {
    const int64_t size = call_.integer(name, -1);
    require(size >= -1, "{} is {}; it must be -1, for no bound, or more", name, size);
    return size < kBeyondAnySize ? size : -1;
  }

  // Which keys each query may see by their positions, or null if all.
  Value* visible(bool causal) {
    const int64_t left = window("left_window_size"), right = window("right_window_size");
    Value *keys = call_.range(k_->size(1)), *counts = call_.optional(6), *result = nullptr;
    const auto keep = [&](Op op, Value* a, Value* b) {
      Value* test = call_.add(op, {a, b});
      result = result == nullptr ? test : call_.add(Op::kAnd, {result, test});
    };
    const auto shifted = [&](Value* x, const Dim& by) {
      return by == 0 ? x : call_.add(Op::kAdd, {x, call_.size(by)});
    };
    Value* queries = call_.reshape(call_.range(q_->size(1)), {1, 1, q_->size(1), 1});
    if (counts != nullptr) {
      counts = call_.reshape(counts, {q_->size(0), 1, 1, 1});
      keep(Op::kLess, keys, counts);
      queries = call_.add(Op::kAdd, {queries, shifted(counts, 0 - q_->size(1))});
    } else if (const Value* past = call_.optional(4)) {
      queries = shifted(queries, past->size(2));
    }
    if (causal || right >= 0) keep(Op::kLessOrEqual, keys, shifted(queries, causal ? 0 : right));
    if (left >= 0) keep(Op::kLessOrEqual, shifted(queries, -left), keys);
    return result;
  }

  Value* hide(Value* mask, Value* shown) {
    if (mask == nullptr || shown == nullptr) return mask == nullptr ? shown : mask;
    return call_.add(Op::kWhere, {shown, mask, hidden_value(mask->dtype())});
  }

  // k or v as [batch, q's heads, keys, size].
  Value* for_each_head(Value* x) {
    x = swap_heads(call_, x);
    const Shape own = x->shape();
    if (own[1] == q_->size(2)) return x;
    x = call_.reshape(x, {own[0], own[1], 1, own[2], own[3]});
    x = call_.expand(x, {own[0], own[1], q_->size(2) / own[1], own[2], own[3]});
    return call_.reshape(x, {own[0], q_->size(2), own[2], own[3]});
  }

  // Also gives the scores after the product, the cap, the bias and the softmax.
  Value* step_by_step(Value* bias, Values& steps) {
    const DType dtype = q_->dtype(), wide = dtype == DType::kFloat64 ? dtype : DType::kFloat32;
    Value* keys = call_.transpose(for_each_head(call_.cast(k_, wide)), {0, 1, 3, 2});
    Value* x = steps[0] =
        scaled(call_, multiply_matrices(call_, swap_heads(call_, call_.cast(q_, wide)), keys), scale_);
    if (softcap_ > 0) x = scaled(call_, call_.add(Op::kTanh, {scaled(call_, x, 1 / softcap_)}), softcap_);
    steps[1] = x;
    if (bias != nullptr)
      x = bias->dtype() == DType::kBool ? hide(x, bias) : call_.add(Op::kAdd, {x, call_.cast(bias, wide)});
    steps[2] = x;
    Value* sees_nothing = call_.add(Op::kEqual, {reduce_axis(call_, Op::kReduceMax, x, 3), hidden_value(wide)});
    x = steps[3] =
        call_.add(Op::kWhere, {sees_nothing, call_.scalar(wide, 0), call_.add(Op::kSoftmax, {x}, {{"axis", 3}})});
    for (Value*& step : steps) step = call_.cast(step, dtype);
    return swap_heads(call_, call_.cast(multiply_matrices(call_, x, for_each_head(call_.cast(v_, wide))), dtype));
  }

  Call& call_;
  Value *q_, *k_, *v_;  // [batch, length, heads, size]
  double softcap_, scale_ = 0;
};

constexpr Lowering kLowerings[] = {
    {"Attention", [](Call& call) { return Attention(call).lower(); }, 7},
    {"Gemm", gemm, 3},
    {"LayerNormalization", [](Call& call) { return norm(call, SERRATE_NORM_LAYER); }, 3},
    {"LogSoftmax", log_softmax, 1},
    {"MatMul", [](Call& call) -> Values { return {multiply_floats(call, call.input(0), call.input(1))}; }, 2},
    {"RMSNormalization", [](Call& call) { return norm(call, SERRATE_NORM_RMS); }, 2},
    {"RotaryEmbedding", rotary_embedding, 4},
    // ONNX Runtime's name for RMSNormalization, which it puts in ONNX's domain.
    {"SimplifiedLayerNormalization", [](Call& call) { return norm(call, SERRATE_NORM_RMS); }, 2},
    {"Softmax", softmax, 1},
};

}  // namespace

Value* multiply(Call& call, Value* a, Value* b) {
  require(a->rank() > 0 && b->rank() > 0, "its inputs must not be scalars");
  Value* result = multiply_matrices(call, a->rank() == 1 ? call.reshape(a, {1, a->size(0)}) : a,
                                    b->rank() == 1 ? call.reshape(b, {b->size(0), 1}) : b);
  Shape shape = result->shape();
  if (a->rank() == 1) shape.erase(shape.end() - 2);
  if (b->rank() == 1) shape.pop_back();
  return call.reshape(result, shape);
}

std::span<const Lowering> network_lowerings() { return kLowerings; }

}  // namespace serrate::graph::onnx
