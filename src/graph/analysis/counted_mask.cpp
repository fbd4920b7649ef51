#include "graph/analysis/counted_mask.hpp"

#include "graph/analysis/elements.hpp"
#include "graph/ir/infer.hpp"

namespace serrate::graph {
namespace {

constexpr int kMostCountingSteps = 16;

std::optional<double> second_number(const Node& node) {
  return node.operands.size() == 2 ? scalar_of(*node.operands[1]) : std::nullopt;
}

// What a mask of zeros and ones is a copy of.
Value* before_conversions(Value* mask) {
  for (int step = 0; step < kMostCountingSteps && mask->producer; ++step) {
    const Node& node = *mask->producer;
    const bool converts = node.op == Op::kCast || (node.op == Op::kEqual && second_number(node) == 1);
    if (!converts || node.operands[0]->shape() != mask->shape()) break;
    mask = node.operands[0];
  }
  return mask;
}

}  // namespace

Value* counted_mask(const Value& prefix) {
  const Node* test = prefix.producer;
  if (test == nullptr || (test->op != Op::kLess && test->op != Op::kLessOrEqual)) return nullptr;
  const Value *places = test->operands[0], *count = test->operands[1];
  const Shape column{prefix.size(0), 1};
  if (!places->producer || places->producer->op != Op::kRange || count->shape() != column) return nullptr;
  double excess = test->op == Op::kLessOrEqual ? 1 : 0;
  for (int step = 0; step < kMostCountingSteps && count->producer && is_index(count->dtype()); ++step) {
    const Node& node = *count->producer;
    if (node.op == Op::kReduceSum) {
      const bool sums_rows = node.operands[0]->shape() == prefix.shape() && count->shape() == column;
      return sums_rows && excess == 0 ? before_conversions(node.operands[0]) : nullptr;
    }
    if (const auto term = second_number(node); term && (node.op == Op::kAdd || node.op == Op::kSubtract)) {
      excess += node.op == Op::kAdd ? *term : -*term;
    } else if (node.op != Op::kReshape && node.op != Op::kCast) {
      break;
    }
    count = node.operands[0];
  }
  return nullptr;
}

}  // namespace serrate::graph
