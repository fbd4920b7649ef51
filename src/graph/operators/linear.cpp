// linear(x [..., in], weight [out, in], bias? [out], scales? [out]) {activation, transposed}: serrate_linear(), or in
// int8 serrate_quantized_linear(). If transposed, weight is [in, out]. A constant weight may be of any float type. With
// scales it is an int8 constant, and each row of x is quantised.
#include <cmath>

#include "graph/analysis/magnitude.hpp"
#include "graph/executor/evaluate.hpp"
#include "graph/ir/infer.hpp"
#include "graph/operators/operands.hpp"
#include "graph/operators/product.hpp"

namespace serrate::graph {
namespace {

// The widest head. Wider blocks of a weight get the looser bound that needs no product.
constexpr int64_t kMostGramRows = 256;

Type infer_linear(const Checker& c) {
  const Value &x = c.operand(operand::kLinearX, is_float), &weight = c.operand(operand::kLinearWeight);
  const int in = c.node.integer("transposed") != 0 ? 0 : 1;
  c.check(x.rank() >= 1 && weight.rank() == 2 && weight.size(in) == x.size(-1) &&
              (weight.dtype() == x.dtype() || weight.constant),
          "the weight must be a matrix of x's type and width");
  c.check(c.node.operands[operand::kLinearScales] ? weight.dtype() == DType::kInt8 : is_float(weight.dtype()),
          "the weight must be floats, or int8 with scales");
  c.parameter(operand::kLinearScales, DType::kFloat32, weight.size(1 - in));
  c.parameter(operand::kLinearBias, x.dtype(), weight.size(1 - in));
  return {x.dtype(), joined(leading(x, x.rank() - 1), Shape{weight.size(1 - in)})};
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

double entry(const Value* vector, int64_t index, double otherwise) {
  return vector == nullptr ? otherwise : vector->constant->number(index);
}

// bound_linear() for single columns, in one pass over the weight.
double bound_each_column(const Node& node, const Ball& ball, int64_t first, int64_t count) {
  const Constant& weight = *node.operands[operand::kLinearWeight]->constant;
  const bool transposed = node.integer("transposed") != 0;
  const int64_t depth = weight.shape()[transposed ? 0 : 1];
  std::vector<double> scale(depth), shift(depth), squares(count), centre(count);
  for (int64_t i = 0; i < depth; ++i) {
    scale[i] = entry(ball.scale, i, 1);
    shift[i] = entry(ball.bias, i, 0);
  }
  std::vector<float> line(transposed ? count : depth);
  for (int64_t i = 0; transposed && i < depth; ++i) {
    read_floats(weight, i * weight.shape()[1] + first, line);
#pragma omp simd
    for (int64_t j = 0; j < count; ++j) {
      squares[j] += line[j] * scale[i] * (line[j] * scale[i]);
      centre[j] += line[j] * shift[i];
    }
  }
  double most = 0;
  for (int64_t j = 0; j < count; ++j) {
    double square = squares[j], middle = centre[j];
    if (!transposed) {
      read_floats(weight, (first + j) * depth, line);
#pragma omp simd reduction(+ : square, middle)
      for (int64_t i = 0; i < depth; ++i) {
        square += line[i] * scale[i] * (line[i] * scale[i]);
        middle += line[i] * shift[i];
      }
    }
    const double factor = entry(node.operands[operand::kLinearScales], first + j, 1);
    most = greater_or_unknown(most,
                              ball.radius * std::sqrt(square) * std::abs(factor) +
                                  std::abs(middle * factor + entry(node.operands[operand::kLinearBias], first + j, 0)));
  }
  return most;
}

// Each block of `width` columns stretches the ball of x's rows only so far, and moves its centre.
double bound_linear(Magnitudes& known, const Node& node, int64_t first, const Dim& count, int64_t width) {
  const Value &x = *node.operands[operand::kLinearX], *bias = node.operands[operand::kLinearBias];
  const std::optional<Constant>& weight = node.operands[operand::kLinearWeight]->constant;
  const Value* scales = node.operands[operand::kLinearScales];
  if (scales && !scales->constant) return kInfinity;
  if (!weight || weight->elements() == 0 || (bias && !bias->constant) || !count.is_constant()) return kInfinity;
  const int64_t depth = x.size(-1).constant(), columns = weight->elements() / depth;
  const std::optional<Ball> normed = ball_of_norm(&x);
  const Ball ball = normed ? *normed : Ball{known.of(x, x.rank() - 1, depth)};
  if (ball.radius == kInfinity || first < 0 || first + count.constant() > columns) return kInfinity;
  if (width == 1) return bound_each_column(node, ball, first, count.constant());
  const bool transposed = node.integer("transposed") != 0;
  double most = 0;
  for (int64_t start = first; start + width <= first + count.constant(); start += width) {
    Constant block(DType::kFloat32, {width, depth});
    std::vector<double> centre(width);
    for (int64_t i = 0; i < depth; ++i) {
      const double scale = entry(ball.scale, i, 1), shift = entry(ball.bias, i, 0);
      for (int64_t j = 0; j < width; ++j) {
        const double factor = weight->number(transposed ? i * columns + start + j : (start + j) * depth + i) *
                              entry(scales, start + j, 1);
        static_cast<float*>(block.mutable_data())[j * depth + i] = static_cast<float>(factor * scale);
        centre[j] += factor * shift;
      }
    }
    double squares = 0;
    for (int64_t j = 0; j < width; ++j) squares += std::pow(centre[j] + entry(bias, start + j, 0), 2);
    most = greater_or_unknown(most, ball.radius * bound_stretch(block) + std::sqrt(squares));
  }
  return most;
}

WeightForm linear_weight_form(const Node& node, DType computed, DType quantized) {
  // Narrow models lose the most to FP8, and a product this shallow gains the least.
  constexpr int64_t kLeastFloat8Depth = 512;
  const int64_t depth = node.operands[operand::kLinearX]->size(-1).constant();
  const bool transposed = node.integer("transposed") != 0;
  if (node.operands[operand::kLinearScales] != nullptr) return {transposed, DType::kInt8};
  if (quantized == DType::kInt8 && depth <= kMaxExactDepth) return {transposed, quantized, depth % kMixedChannels == 0};
  return {transposed, quantized == DType::kFloat8 && depth >= kLeastFloat8Depth ? quantized : computed};
}

}  // namespace

constinit const Layer kLinearLayer{
    .traits = {.name = "linear", .operands = 4, .infer = infer_linear},
    .roles = {Role::kRows, Role::kWeight, Role::kBias, Role::kWeightScale},
    .is_product = true,
    .bound_columns = bound_linear,
    .weight_form = linear_weight_form,
    .launch =
        [](const Call& call) {
          if (!try_fused_product(call)) launch_linear(call, static_cast<Activation>(call.step.integer("activation")));
        },
};

}  // namespace serrate::graph
