#include "graph/analysis/magnitude.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "cpu/gemm/matrix.hpp"
#include "graph/analysis/interval.hpp"
#include "graph/executor/evaluate.hpp"

namespace serrate::graph {
namespace {

// Queries and keys lie a few nodes behind a norm. Past this the answer is "unknown", so no file can make it slow.
constexpr int kMostBounds = 128;
// The widest head. Wider blocks of a weight get the looser bound that needs no product.
constexpr int64_t kMostGramRows = 256;

double greater_or_unknown(double a, double b) { return std::isnan(a) || std::isnan(b) ? kInfinity : std::max(a, b); }

// Weights go through here, so it takes them in pieces. Magnitudes are ordered as their bits are, with NaN last.
double greatest_magnitude(const Constant& constant) {
  constexpr int64_t kPiece = 1024;
  const bool fits_float = is_float(constant.dtype()) && constant.dtype() != DType::kFloat64;
  uint32_t most = 0;
  for (int64_t first = 0; first < constant.elements(); first += kPiece) {
    float values[kPiece];
    const int64_t count = std::min(constant.elements() - first, kPiece);
    const char* address = static_cast<const char*>(constant.data()) + first * size_of(constant.dtype());
    if (fits_float) cpu::to_floats(address, constant.dtype(), count, values);
    for (int64_t i = 0; !fits_float && i < count; ++i) values[i] = static_cast<float>(constant.number(first + i));
#pragma omp simd reduction(max : most)
    for (int64_t i = 0; i < count; ++i) most = std::max(most, std::bit_cast<uint32_t>(values[i]) & 0x7FFFFFFF);
  }
  return std::bit_cast<float>(most);
}

double frobenius_norm(const Constant& matrix) {
  const auto* values = static_cast<const float*>(matrix.data());
  double squares = 0;
  for (int64_t i = 0; i < matrix.elements(); ++i) squares += static_cast<double>(values[i]) * values[i];
  return std::sqrt(squares);
}

// At least the greatest singular value of a float32 matrix. That of its Gram matrix is the square, and is far nearer to
// its Frobenius norm: this is what proves BERT's scores to be within the 10,000 of its mask.
double bound_stretch(const Constant& matrix) {
  if (matrix.shape()[0] > kMostGramRows) return frobenius_norm(matrix);
  Graph graph;
  Value* rows = graph.add_constant(matrix);
  return std::sqrt(frobenius_norm(evaluate(*graph.add_node(Op::kLinear, {rows, rows})).front()));
}

// Rows that are u * scale + bias, where u is no longer than `radius`.
struct Ball {
  double radius;
  const Value *scale = nullptr, *bias = nullptr;
};

double entry(const Value* vector, int64_t index, double otherwise) {
  return vector == nullptr ? otherwise : vector->constant->number(index);
}

std::optional<Ball> ball_of_norm(const Value* x) {
  const Dim width = x->size(-1);
  while (x->producer &&
         (x->producer->op == Op::kReshape || x->producer->op == Op::kCast || x->producer->op == Op::kPack)) {
    x = x->producer->operands[0];
    if (!is_float(x->dtype()) || x->rank() == 0 || x->size(-1) != width) return std::nullopt;
  }
  const Node* node = x->producer;
  if (!node || (node->op != Op::kNorm && node->op != Op::kEmbeddingNorm) || x != node->output()) return std::nullopt;
  const int first = node->op == Op::kNorm ? int{operand::kNormScale} : int{operand::kEmbeddingScale};
  const Value *scale = node->operands[first], *bias = node->operands[first + 1];
  if (!width.is_constant() || (scale && !scale->constant) || (bias && !bias->constant)) return std::nullopt;
  return Ball{std::sqrt(width.constant()), scale, bias};
}

class Magnitudes {
 public:
  // Bounds the length of each run of `width` elements along `axis` that starts at a multiple of `width`.
  double of(const Value& x, int axis, int64_t width) {
    const std::tuple key{&x, width == 1 ? 0 : axis, width};
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
    if (++bounds_ > kMostBounds) return kInfinity;
    const double bound = derive(x, axis, width);
    return known_[key] = std::isnan(bound) ? kInfinity : bound;
  }

 private:
  double each(const Value* x) { return x == nullptr ? 0 : of(*x, 0, 1); }

  double derive(const Value& x, int axis, int64_t width) {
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
        return node.operands[0]->constant ? each(node.operands[0]) * broadcast(1)
                                          : broadcast(0) * each(node.operands[1]);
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
      case Op::kNorm:
      case Op::kEmbeddingNorm: {
        const std::optional<Ball> ball = ball_of_norm(&x);
        if (!ball) return kInfinity;
        return (axis == x.rank() - 1 ? 1 : root) * ball->radius * (ball->scale ? each(ball->scale) : 1) +
               root * each(ball->bias);
      }
      case Op::kLinear:
        return width == 1 || axis == x.rank() - 1 ? of_linear(node, 0, x.size(-1), width) : root * each(&x);
      default:
        return kInfinity;
    }
  }

  static bool is_multiple(const Dim& size, int64_t width) { return size.is_constant() && size.constant() % width == 0; }

  // The runs stay the same on an axis with as many elements behind it.
  double of_reshape(const Node& node, int axis, int64_t width) {
    const Value &x = *node.operands[0], &y = *node.output();
    const auto behind = [](const Value& value, int at) { return product(std::span(value.shape()).subspan(at + 1)); };
    for (int own = 0; own < x.rank() && is_multiple(y.size(axis), width); ++own) {
      if (behind(x, own) == behind(y, axis) && is_multiple(x.size(own), width)) return of(x, own, width);
    }
    return std::sqrt(width) * each(&x);
  }

  double of_slice(const Node& node, int axis, int64_t width) {
    const Value& x = *node.operands[0];
    const Dim& start = node.dims("starts")[axis];
    if (node.dims("steps")[axis] != 1 || !is_multiple(start, width)) return std::sqrt(width) * each(&x);
    if (x.producer && x.producer->op == Op::kLinear && axis == x.rank() - 1) {
      return of_linear(*x.producer, start.constant(), node.output()->size(axis), width);
    }
    return of(x, axis, width);
  }

  // Of `count` columns from `first` on.
  double of_linear(const Node& node, int64_t first, const Dim& count, int64_t width) {
    const Value &x = *node.operands[operand::kLinearX], *bias = node.operands[operand::kLinearBias];
    const std::optional<Constant>& weight = node.operands[operand::kLinearWeight]->constant;
    if (!weight || weight->elements() == 0 || (bias && !bias->constant) || !count.is_constant()) return kInfinity;
    const int64_t depth = x.size(-1).constant(), columns = weight->elements() / depth;
    const std::optional<Ball> normed = ball_of_norm(&x);
    const Ball ball = normed ? *normed : Ball{of(x, x.rank() - 1, depth)};
    if (ball.radius == kInfinity || first < 0 || first + count.constant() > columns) return kInfinity;
    if (width == 1) {
      const double length = ball.radius * (ball.scale ? each(ball.scale) : 1) + std::sqrt(depth) * each(ball.bias);
      return length * std::sqrt(depth) * each(node.operands[operand::kLinearWeight]) + each(bias);
    }
    const bool transposed = node.integer("transposed") != 0;
    double most = 0;
    for (int64_t start = first; start + width <= first + count.constant(); start += width) {
      Constant block(DType::kFloat32, {width, depth});
      std::vector<double> centre(width);
      for (int64_t i = 0; i < depth; ++i) {
        const double scale = entry(ball.scale, i, 1), shift = entry(ball.bias, i, 0);
        for (int64_t j = 0; j < width; ++j) {
          const double factor = weight->number(transposed ? i * columns + start + j : (start + j) * depth + i);
          static_cast<float*>(block.mutable_data())[j * depth + i] = static_cast<float>(factor * scale);
          centre[j] += factor * shift;
        }
      }
      double offset = 0;
      for (int64_t j = 0; j < width; ++j) offset = std::hypot(offset, centre[j] + entry(bias, start + j, 0));
      most = greater_or_unknown(most, ball.radius * bound_stretch(block) + offset);
    }
    return most;
  }

  int bounds_ = 0;
  std::map<std::tuple<const Value*, int, int64_t>, double> known_;
};

}  // namespace

double bound_each(const Value& x) { return Magnitudes().of(x, 0, 1); }

double bound_dot(const Value& a, int a_axis, const Value& b, int b_axis) {
  const Dim& width = a.size(a_axis);
  if (!width.is_constant() || width == 0) return kInfinity;
  Magnitudes magnitudes;
  const double first = magnitudes.of(a, a_axis, width.constant());
  return first == kInfinity ? first : greater_or_unknown(0, first * magnitudes.of(b, b_axis, width.constant()));
}

}  // namespace serrate::graph
