#include "graph/analysis/token_axes.hpp"

#include <algorithm>
#include <set>

#include "graph/operators/layer.hpp"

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

std::optional<OperandAxes> layer_axes(const Tokens& tokens, const Node& node, TokenAxes axes) {
  const int last = node.output()->rank() - 1;
  const auto is_token_wise = layer_of(node.op).is_token_wise;
  if (axes.has(last) || (is_token_wise && !is_token_wise(node, tokens, axes))) return std::nullopt;
  OperandAxes result(node.operands.size());
  for (size_t i = 0; i < result.size(); ++i) {
    const Role role = role_of(node, i);
    if (role == Role::kRows || role == Role::kScoredRows || role == Role::kResidual) result[i] = axes;
    if (role == Role::kAngles) result[i] = axes;
    if (role == Role::kIds) result[i] = shifted(axes, node.operands[i]->rank() - last);
  }
  return result;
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
  if (is_layer(node.op)) return layer_axes(*this, node, axes);
  OperandAxes broadcast;
  for (const Value* x : node.operands) broadcast.push_back(shifted(axes, x->rank() - y.rank()));
  const auto only_if = [&](bool holds) { return holds ? std::optional(broadcast) : std::nullopt; };
  if (traits_of(node.op).elementwise) return broadcast;
  switch (node.op) {
    case Op::kExpand:
      return broadcast;
    case Op::kReshape:
      if (const auto before = before_reshape(*this, *node.operands[0], y, axes)) return OperandAxes{before};
      return std::nullopt;
    case Op::kTranspose: {
      const Integers& from = node.integers("permutation");
      return OperandAxes{TokenAxes{static_cast<int>(from[axes.batch]), static_cast<int>(from[axes.length])}};
    }
    case Op::kSlice:
      return only_if(fill(*node.operands[0], axes) && slice_keeps(node, axes.batch) && slice_keeps(node, axes.length));
    case Op::kReduceSum:
    case Op::kReduceMean:
    case Op::kReduceMax:
    case Op::kReduceMin:
      return only_if(fill(*node.operands[0], axes));
    case Op::kConcat:
    case Op::kCumulativeSum:
    case Op::kSoftmax:
      return only_if(!axes.has(node.integer("axis")));
    case Op::kGather:
      return gather_axes(node, axes);
    default:
      return std::nullopt;
  }
}

bool Tokens::have_common_source(const Value& a, const Value& b) const {
  const std::set<const Value*> first = sources_of(*this, a), second = sources_of(*this, b);
  return std::any_of(first.begin(), first.end(), [&](const Value* source) { return second.contains(source); });
}

}  // namespace serrate::graph
