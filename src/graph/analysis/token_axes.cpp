#include "graph/analysis/token_axes.hpp"

#include <algorithm>
#include <set>

namespace serrate::graph {
namespace {

TokenAxes shifted(TokenAxes axes, int by) { return {axes.batch + by, axes.length + by}; }

Dim elements_before(const Value& value, int axis) { return product(std::span(value.shape()).first(axis)); }

// A reshape keeps an axis if it has the same size and as many elements before it.
std::optional<TokenAxes> before_reshape(const Tokens& tokens, const Value& x, const Value& y, TokenAxes axes) {
  const Dim before_batch = elements_before(y, axes.batch);
  const Dim before_length = axes.is_merged() ? before_batch * tokens.batch : elements_before(y, axes.length);
  std::optional<TokenAxes> merged;
  for (int batch = 0; batch < x.rank(); ++batch) {
    if (elements_before(x, batch) != before_batch) continue;
    if (!merged && tokens.fill(x, {batch, batch}) && before_length == before_batch * tokens.batch)
      merged = {batch, batch};
    for (int length = 0; length < x.rank(); ++length) {
      if (length != batch && tokens.fill(x, {batch, length}) && elements_before(x, length) == before_length) {
        return TokenAxes{batch, length};
      }
    }
  }
  return merged;
}

bool slice_keeps(const Node& node, int axis) { return node.dims("starts")[axis] == 0 && node.dims("steps")[axis] == 1; }

std::optional<OperandAxes> gather_axes(const Node& node, TokenAxes axes) {
  const int axis = static_cast<int>(node.integer("axis")), rank = node.operands[1]->rank();
  const auto is_index = [=](int at) { return at >= axis && at < axis + rank; };
  if (is_index(axes.batch) && is_index(axes.length) && axis == 0) return OperandAxes{std::nullopt, axes};
  if (is_index(axes.batch) || is_index(axes.length)) return std::nullopt;
  const auto in_x = [=](int at) { return at < axis ? at : at - rank + 1; };
  return OperandAxes{TokenAxes{in_x(axes.batch), in_x(axes.length)}, std::nullopt};
}

// What a value is computed from token by token, itself included, short of any attention.
std::set<const Value*> sources_of(const Tokens& tokens, const Value& value) {
  constexpr size_t kMostSources = 256;
  std::vector<std::pair<const Value*, TokenAxes>> found{{&value, {}}};
  std::set<const Value*> sources{&value};
  for (size_t next = 0; next < std::min(found.size(), kMostSources); ++next) {
    const Node* node = found[next].first->producer;
    if (!node || node->op == Op::kAttention) continue;
    const std::optional<OperandAxes> axes = tokens.operand_axes(*node, found[next].second);
    for (size_t i = 0; axes && i < axes->size(); ++i) {
      const Value* operand = node->operands[i];
      if (operand && (*axes)[i] && !operand->constant && tokens.fill(*operand, *(*axes)[i]) &&
          sources.insert(operand).second) {
        found.emplace_back(operand, *(*axes)[i]);
      }
    }
  }
  return sources;
}

}  // namespace

bool Tokens::fill(const Value& value, TokenAxes axes) const {
  if (std::min(axes.batch, axes.length) < 0 || std::max(axes.batch, axes.length) >= value.rank()) return false;
  if (axes.is_merged()) return value.rank() < SERRATE_MAX_RANK && value.size(axes.batch) == batch * length;
  return value.size(axes.batch) == batch && value.size(axes.length) == length;
}

std::vector<TokenAxes> Tokens::fitting_axes(const Value& value) const {
  std::vector<TokenAxes> fitting;
  for (int i = 0; i < value.rank() * value.rank(); ++i) {
    const TokenAxes axes{i / value.rank(), i % value.rank()};
    if (fill(value, axes)) fitting.push_back(axes);
  }
  return fitting;
}

std::optional<OperandAxes> Tokens::operand_axes(const Node& node, TokenAxes axes) const {
  const Value& y = *node.output();
  const bool has_rows = !axes.has(y.rank() - 1);
  OperandAxes result(node.operands.size());
  const auto broadcast = [&](size_t first, size_t step, int rank) {
    for (size_t i = first; i < result.size(); i += step) {
      if (node.operands[i]) result[i] = shifted(axes, node.operands[i]->rank() - rank);
    }
    return result;
  };
  const auto only_if = [&](bool holds, std::initializer_list<int> operands) -> std::optional<OperandAxes> {
    if (!holds) return std::nullopt;
    for (const int i : operands) result[i] = axes;
    return result;
  };
  if (traits_of(node.op).elementwise) return broadcast(0, 1, y.rank());
  switch (node.op) {
    case Op::kExpand:
      return broadcast(0, 1, y.rank());
    case Op::kReshape:
      result[0] = before_reshape(*this, *node.operands[0], y, axes);
      return only_if(result[0].has_value(), {});
    case Op::kTranspose: {
      const Integers& from = node.integers("permutation");
      return OperandAxes{TokenAxes{static_cast<int>(from[axes.batch]), static_cast<int>(from[axes.length])}};
    }
    case Op::kSlice:
      return only_if(fill(*node.operands[0], axes) && slice_keeps(node, axes.batch) && slice_keeps(node, axes.length),
                     {0});
    case Op::kReduceSum:
    case Op::kReduceMean:
    case Op::kReduceMax:
    case Op::kReduceMin:
      return only_if(fill(*node.operands[0], axes), {0});
    case Op::kConcat:
    case Op::kCumulativeSum:
    case Op::kSoftmax:
      broadcast(0, 1, y.rank());
      return only_if(!axes.has(node.integer("axis")), {});
    case Op::kGather:
      return gather_axes(node, axes);
    case Op::kMatMul:
      return only_if(has_rows && node.operands[1]->rank() == 2, {0});
    case Op::kLinear:
      return only_if(has_rows, {operand::kLinearX});
    case Op::kNorm:
      return only_if(has_rows, {operand::kNormX, operand::kNormResidual});
    case Op::kEmbeddingNorm:
      broadcast(operand::kEmbeddingFirstIds, 2, y.rank() - 1);
      return only_if(has_rows, {});
    case Op::kAttention:
      return only_if(axes == TokenAxes{} && y.rank() == 4 && fill(*node.operands[operand::kKey], axes),
                     {operand::kQuery, operand::kKey, operand::kValue});
    default:
      return std::nullopt;
  }
}

bool Tokens::have_common_source(const Value& a, const Value& b) const {
  const std::set<const Value*> first = sources_of(*this, a), second = sources_of(*this, b);
  return std::any_of(first.begin(), first.end(), [&](const Value* source) { return second.contains(source); });
}

}  // namespace serrate::graph
