// The formulas that quantised files are lowered to. The `quantized_` rules alone change more than a result's last
// digits: each drops a rounding of activations to 8 bits, or puts a finer one in its place.
#include "core/problems/linear.hpp"
#include "graph/ir/rounding.hpp"
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {
namespace {

// The bytes that x / scale is rounded to.
struct Rounded {
  Rounded(const Pattern& divisor, const Pattern& back)
      : bytes(cast(op(Op::kMin, {op(Op::kMax, {maybe(cast(x / divisor)) + rounder - back, least}), most}))) {}
  bool holds(const Match& m) const {
    const DType dtype = m[bytes]->dtype();
    return (dtype == DType::kUInt8 || dtype == DType::kInt8) && m.number(rounder) == kRounder &&
           m.number(most) - m.number(least) == UINT8_MAX;
  }

  Pattern x = any(), rounder = scalar(), least = scalar(), most = scalar(), bytes;
};

// x / scale as whole numbers, where the scale and the zero point come from the range of all of x.
struct DynamicSteps {
  Condition is_whole() const {
    return {steps, [*this](const Match& m) { return rounded.holds(m); }};
  }

  Pattern scale = op(Op::kWhere, {any(), any(), any()}).with("dynamic_scale", int64_t{1}), zero_point = any();
  Rounded rounded{scale, scalar() - cast(zero_point)};
  Pattern steps = cast(rounded.bytes) - cast(zero_point);
};

constexpr int kMostScoreSteps = 128;

// The node of this operator whose first operand a value becomes, through elementwise nodes and reshapes, and by no
// other way than the test of a guard against NaN.
const Node* sole_destination(const Value* x, Op op) {
  for (int step = 0; step < kMostScoreSteps && x->users.size() <= 2 && x->output_places.empty(); ++step) {
    std::vector<Node*> users = x->users;
    std::erase_if(users, [](const Node* user) { return user->op == Op::kIsNan; });
    if (users.size() != 1) break;
    if (users[0]->op == op) return users[0]->operands[0] == x ? users[0] : nullptr;
    const bool is_in_place = traits_of(users[0]->op).elementwise && users[0]->output()->shape() == x->shape();
    if (!is_in_place && users[0]->op != Op::kReshape) break;
    x = users[0]->output();
  }
  return nullptr;
}

bool comes_from_softmax(const Value* x) {
  for (int step = 0; step < kMostScoreSteps && x->producer; ++step) {
    const Node& node = *x->producer;
    if (!traits_of(node.op).elementwise && node.op != Op::kReshape) return node.op == Op::kSoftmax;
    x = node.operands[node.op == Op::kWhere ? 2 : 0];
  }
  return false;
}

bool weighs_values(const Value* weights) {
  const Node* product = sole_destination(weights, Op::kMatMul);
  return product != nullptr && !product->operands[1]->constant;
}

}  // namespace

// A dynamically quantised product with a constant matrix is a linear layer. With int8 weights that quantises each row
// by itself, so no token depends on another, or on padding. Weights with zero points become floats.
Rule quantized_linear() {
  const DynamicSteps a;
  const Pattern weight = constant(), scales = constant();
  const Pattern y = cast(matmul(a.steps, weight)) * maybe(a.scale * scales);
  const auto is_matrix = [=](const Match& m) { return m[weight]->rank() == 2 && m[weight]->constant->elements() > 0; };
  const auto scales_columns = [=](const Match& m) {
    return m[scales]->constant->elements() == 1 || is_row_of(scales, y).test(m);
  };
  const Pattern layer = computed([=](const Match& m) {
    const int64_t depth = m[weight]->size(0).constant(), columns = m[weight]->size(1).constant();
    Constant each(DType::kFloat32, {columns});
    for (int64_t i = 0; i < columns; ++i) {
      each.set(i, m.has(scales) ? m[scales]->constant->number(i % m[scales]->constant->elements()) : 1);
    }
    const bool is_int8 = m[weight]->dtype() == DType::kInt8 && depth <= kMaxExactDepth;
    if (!is_int8) return matmul(a.rounded.x, cast(weight, DType::kFloat32) * literal(each));
    return op(Op::kLinear, {a.rounded.x, weight, {}, literal(each)}).with("transposed", int64_t{1});
  });
  return Rule("quantized_linear")
      .match(y)
      .when(a.is_whole(), "the rows are not quantised to 8 bits")
      .when(weight, is_matrix, "the weight is not one matrix with some elements")
      .when(scales, scales_columns, "the weight's scale is not one number, or one for each column")
      .replace(layer)
      .allow_sharing()
      .priority(3);
}

// A dynamically quantised product of two activations, as in attention, is the product of their floats.
Rule quantized_matmul() {
  const DynamicSteps a, b;
  return Rule("quantized_matmul")
      .match(cast(matmul(a.steps, b.steps)) * (a.scale * b.scale))
      .when(a.is_whole(), "the rows are not quantised to 8 bits")
      .when(b.is_whole(), "the columns are not quantised to 8 bits")
      .replace(matmul(a.rounded.x, b.rounded.x))
      .allow_sharing()
      .priority(3);
}

// Any other product of integers that becomes floats is taken in floats, which have the fast kernels.
Rule integer_matmul() {
  const Pattern a = any(), b = any(), sums = matmul(a, b), y = cast(sums);
  const auto becomes_floats = [=](const Match& m) {
    return m[sums]->dtype() == DType::kInt32 && m[y]->dtype() == DType::kFloat32;
  };
  return Rule("integer_matmul")
      .match(y)
      .when(y, becomes_floats, "the cast is not from int32 to float32")
      .replace(matmul(like(y, {a}), like(y, {b})))
      .priority(2)
      .quietly();
}

// A fused attention never holds its scores or weights, so it cannot quantise and dequantise them.
Rule quantized_scores() {
  const Pattern scale = scalar(), back = scalar(), zero_point = scalar();
  const Rounded rounded(scale, back);
  const Pattern y = maybe(cast(rounded.bytes) - zero_point) * scale;
  const auto is_round_trip = [=](const Match& m) {
    return rounded.holds(m) && m.number(back) + m.number(zero_point) == kRounder;
  };
  const auto is_in_attention = [=](const Match& m) {
    if (const Node* softmax = sole_destination(m[y], Op::kSoftmax)) return weighs_values(softmax->output());
    return comes_from_softmax(m[rounded.x]) && weighs_values(m[y]);
  };
  return Rule("quantized_scores")
      .match(y)
      .when(y, is_round_trip, "the formula does not quantise and dequantise")
      .when(y, is_in_attention, "the value is not between an attention's two products")
      .replace(rounded.x)
      .priority(3)
      .quietly();
}

}  // namespace serrate::graph::rules
