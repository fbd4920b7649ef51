#include "graph/analysis/magnitude.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "cpu/gemm/matrix.hpp"
#include "graph/operators/layer.hpp"

namespace serrate::graph {
namespace {

// Queries and keys lie a few nodes behind a norm. Past this the answer is "unknown", so no file can make it slow.
constexpr int kMostBounds = 128;

// Weights go through here, so it takes them in chunks. Magnitudes are ordered as their bits are, with NaN last.
double greatest_magnitude(const Constant& constant) {
  constexpr int64_t kChunk = 1024;
  uint32_t most = 0;
  for (int64_t first = 0; first < constant.elements(); first += kChunk) {
    float values[kChunk];
    const int64_t count = std::min(constant.elements() - first, kChunk);
    read_floats(constant, first, {values, static_cast<size_t>(count)});
#pragma omp simd reduction(max : most)
    for (int64_t i = 0; i < count; ++i) most = std::max(most, std::bit_cast<uint32_t>(values[i]) & 0x7FFFFFFF);
  }
  return std::bit_cast<float>(most);
}

bool is_multiple(const Dim& size, int64_t width) { return size.is_constant() && size.constant() % width == 0; }

}  // namespace

void read_floats(const Constant& constant, int64_t first, std::span<float> values) {
  if (is_float(constant.dtype()) && constant.dtype() != DType::kFloat64) {
    const char* address = static_cast<const char*>(constant.data()) + first * size_of(constant.dtype());
    return cpu::to_floats(address, constant.dtype(), std::ssize(values), values.data());
  }
  for (float& value : values) value = static_cast<float>(constant.number(first++));
}

double greater_or_unknown(double a, double b) { return std::isnan(a) || std::isnan(b) ? kInfinity : std::max(a, b); }

std::optional<Ball> ball_of_norm(const Value* x) {
  const Dim width = x->size(-1);
  while (x->producer &&
         (x->producer->op == Op::kReshape || x->producer->op == Op::kCast || x->producer->op == Op::kPack)) {
    x = x->producer->operands[0];
    if (!is_float(x->dtype()) || x->rank() == 0 || x->size(-1) != width) return std::nullopt;
  }
  const Node* node = x->producer;
  if (!node || !layer_of(node->op).normalizes || x != node->output()) return std::nullopt;
  const Value *scale = operand_of(*node, Role::kScale), *bias = operand_of(*node, Role::kBias);
  if (!width.is_constant() || (scale && !scale->constant) || (bias && !bias->constant)) return std::nullopt;
  return Ball{std::sqrt(width.constant()), scale, bias};
}

double Magnitudes::of(const Value& x, int axis, int64_t width) {
  const std::tuple key{&x, width == 1 ? 0 : axis, width};
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  if (++bounds_ > kMostBounds) return kInfinity;
  const double bound = derive(x, axis, width);
  return known_[key] = std::isnan(bound) ? kInfinity : bound;
}

double Magnitudes::derive(const Value& x, int axis, int64_t width) {
  const double root = std::sqrt(width);
  if (x.constant) return root * greatest_magnitude(*x.constant);
  if (!x.producer || !is_float(x.dtype())) return kInfinity;
  const Node& node = *x.producer;
  const auto broadcast = [&](int index) {
    const Value& operand = *node.operands[index];
    const int own = axis - x.rank() + operand.rank();
    return width > 1 && own >= 0 && operand.size(own) != 1 ? of(operand, own, width) : root * each(&operand);
  };
  switch (node.op) {
    case Op::kNegate:
    case Op::kAbs:
    case Op::kCast:
    case Op::kActivation:
    case Op::kExpand:
      return broadcast(0);
    case Op::kAdd:
    case Op::kSubtract:
      return broadcast(0) + broadcast(1);
    case Op::kMultiply:
      return node.operands[0]->constant ? each(node.operands[0]) * broadcast(1) : broadcast(0) * each(node.operands[1]);
    case Op::kDivide: {
      const std::optional<Constant>& divisor = node.operands[1]->constant;
      return divisor && divisor->uniform() ? broadcast(0) / std::abs(divisor->number(0)) : kInfinity;
    }
    case Op::kSin:
    case Op::kCos:
    case Op::kTanh:
    case Op::kSigmoid:
      return root;
    case Op::kTranspose:
      return of(*node.operands[0], width == 1 ? 0 : static_cast<int>(node.integers("permutation")[axis]), width);
    case Op::kReshape:
      return width == 1 ? each(node.operands[0]) : of_reshape(node, axis, width);
    case Op::kSlice:
      return width == 1 ? each(node.operands[0]) : of_slice(node, axis, width);
    case Op::kGather:
    case Op::kPack:
      return root * each(node.operands[0]);
    case Op::kConcat: {
      double most = 0;
      for (const Value* part : node.operands) most = std::max(most, each(part));
      return root * most;
    }
    default:
      return of_layer(x, axis, width);
  }
}

double Magnitudes::of_layer(const Value& x, int axis, int64_t width) {
  const double root = std::sqrt(width);
  const bool along_rows = axis == x.rank() - 1;
  if (const auto bound = layer_of(x.producer->op).bound_columns) {
    return width == 1 || along_rows ? bound(*this, *x.producer, 0, x.size(-1), width) : root * each(&x);
  }
  const std::optional<Ball> ball = layer_of(x.producer->op).normalizes ? ball_of_norm(&x) : std::nullopt;
  if (!ball) return kInfinity;
  return (along_rows ? 1 : root) * ball->radius * (ball->scale ? each(ball->scale) : 1) + root * each(ball->bias);
}

// The runs stay the same on an axis with as many elements behind it.
double Magnitudes::of_reshape(const Node& node, int axis, int64_t width) {
  const Value &x = *node.operands[0], &y = *node.output();
  const auto behind = [](const Value& value, int at) { return product(std::span(value.shape()).subspan(at + 1)); };
  for (int own = 0; own < x.rank() && is_multiple(y.size(axis), width); ++own) {
    if (behind(x, own) == behind(y, axis) && is_multiple(x.size(own), width)) return of(x, own, width);
  }
  return std::sqrt(width) * each(&x);
}

double Magnitudes::of_slice(const Node& node, int axis, int64_t width) {
  const Value& x = *node.operands[0];
  const Dim& start = node.dims("starts")[axis];
  if (node.dims("steps")[axis] != 1 || !is_multiple(start, width)) return std::sqrt(width) * each(&x);
  const auto bound = x.producer ? layer_of(x.producer->op).bound_columns : nullptr;
  if (bound && axis == x.rank() - 1)
    return bound(*this, *x.producer, start.constant(), node.output()->size(axis), width);
  return of(x, axis, width);
}

double bound_each(const Value& x) { return Magnitudes().of(x, 0, 1); }

double bound_dot(const Value& a, int a_axis, const Value& b, int b_axis) {
  const Dim& width = a.size(a_axis);
  if (!width.is_constant() || width == 0) return kInfinity;
  Magnitudes magnitudes;
  const double first = magnitudes.of(a, a_axis, width.constant());
  return first == kInfinity ? first : greater_or_unknown(0, first * magnitudes.of(b, b_axis, width.constant()));
}

}  // namespace serrate::graph
