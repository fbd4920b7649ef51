#include "graph/analysis/elements.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "graph/analysis/constant_scan.hpp"

namespace serrate::graph {
namespace {

// Far above what a mask needs. Past these the answer is "anything", so no file can make the analysis slow.
constexpr int kMostDepth = 64;
constexpr int kMostSteps = 2000;
// Clear of the graph's own symbols.
constexpr int kFirstVariable = 1 << 30;

bool same(const Element& a, const Element& b) { return a.value == b.value && a.index == b.index; }

Dim flatten(const Index& index, const Shape& shape) {
  Dim flat = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) flat = flat * shape[axis] + index[axis];
  return flat;
}

// Index and size of each axis that has more than one element.
std::pair<Index, Shape> without_unit_axes(const Index& index, const Shape& shape) {
  std::pair<Index, Shape> kept;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    kept.first.push_back(index[axis]);
    kept.second.push_back(shape[axis]);
  }
  return kept;
}

std::optional<Element> concat_source(const Node& node, Index index) {
  const int axis = static_cast<int>(node.integer("axis"));
  for (const Value* part : node.operands) {
    if (is_less(index[axis], part->size(axis)) == 1) return Element{part, index};
    index[axis] = index[axis] - part->size(axis);
    if (index[axis].least() < 0) break;
  }
  return std::nullopt;
}

}  // namespace

std::optional<double> scalar_of(const Value& value) {
  return value.constant && value.constant->elements() == 1 ? std::optional(value.constant->number(0)) : std::nullopt;
}

Element broadcast_from(const Value* value, const Index& index) {
  Element element{value, Index(index.end() - value->rank(), index.end())};
  for (int axis = 0; axis < value->rank(); ++axis) {
    if (value->size(axis) == 1) element.index[axis] = 0;
  }
  return element;
}

Dim Elements::variable() { return Dim::symbol(kFirstVariable + variables_++, "index", false); }

void Elements::declare(const Dim& index, const Dim& size) {
  const std::pair declaration{index, size};
  if (std::find(declared_.begin(), declared_.end(), declaration) == declared_.end()) declared_.push_back(declaration);
}

void Elements::suppose(const Element& element, bool is_zero) {
  suppositions_.emplace_back(broadcast_from(element.value, element.index), is_zero);
}

std::optional<bool> Elements::supposed_zero(const Element& element) const {
  for (const auto& [supposed, is_zero] : suppositions_) {
    if (same(supposed, element)) return is_zero;
  }
  return std::nullopt;
}

Interval Elements::bound(const Element& element) {
  if (depth_ == 0) steps_ = 0;
  if (depth_ >= kMostDepth || ++steps_ > kMostSteps) return {};
  Interval result;
  ++depth_;
  try {
    result = bound_origin(origin(element));
  } catch (const Error&) {
    result = {};  // An index grew beyond what a Dim holds.
  }
  --depth_;
  return result;
}

Element Elements::origin(Element element, std::optional<Op> stop) {
  for (int moves = 0; moves < kMostDepth && !supposed_zero(element); ++moves) {
    if (element.value->producer && element.value->producer->op == stop) break;
    const std::optional<Element> next = source(element);
    if (!next) break;
    element = broadcast_from(next->value, next->index);
  }
  return element;
}

std::optional<Element> Elements::source(const Element& element) {
  const Node* node = element.value->producer;
  if (!node) return std::nullopt;
  Index index = element.index;
  switch (node->op) {
    case Op::kExpand:
      return broadcast_from(node->operands[0], index);
    case Op::kTranspose:
      for (size_t axis = 0; axis < index.size(); ++axis)
        index[node->integers("permutation")[axis]] = element.index[axis];
      return Element{node->operands[0], index};
    case Op::kSlice:
      for (size_t axis = 0; axis < index.size(); ++axis) {
        index[axis] = node->dims("starts")[axis] + index[axis] * node->dims("steps")[axis];
      }
      return Element{node->operands[0], index};
    case Op::kConcat:
      return concat_source(*node, index);
    case Op::kReshape:
      return reshape_source(*node, index);
    case Op::kGather:
    case Op::kGatherElements:
    case Op::kGatherNd:
      return gather_source(*node, index);
    default:
      return std::nullopt;
  }
}

std::optional<Element> Elements::reshape_source(const Node& node, const Index& index) const {
  const Value* x = node.operands[0];
  auto [kept, sizes] = without_unit_axes(index, node.output()->shape());
  const Shape wanted = without_unit_axes(x->shape(), x->shape()).second;
  if (sizes != wanted) {
    const Dim flat = flatten(kept, sizes);
    kept.clear();
    if (wanted.size() == 1) {
      kept = {flat};
    } else if (!split(flat, wanted, kept)) {
      return std::nullopt;
    }
  }
  Element element{x, {}};
  size_t next = 0;
  for (const Dim& size : x->shape()) element.index.push_back(size == 1 ? 0 : kept[next++]);
  return element;
}

// Indices within their sizes that flatten to `flat` are the only such, so any that are found are right.
bool Elements::split(const Dim& flat, const Shape& shape, Index& index) const {
  constexpr size_t kMostAxes = 4;
  if (index.size() == shape.size()) return flatten(index, shape) == flat;
  for (const auto& [candidate, size] : declared_) {
    if (shape.size() > kMostAxes || size != shape[index.size()]) continue;
    index.push_back(candidate);
    if (split(flat, shape, index)) return true;
    index.pop_back();
  }
  return false;
}

// The index that an element of an index tensor holds: exactly if that is known, else any.
Dim Elements::position(const Element& element) {
  const Interval found = bound(element);
  return found.exact && found.least >= 0 ? *found.exact : variable();
}

std::optional<Element> Elements::gather_source(const Node& node, const Index& index) {
  const Value *x = node.operands[0], *indices = node.operands[1];
  const int64_t axis = node.integer("axis");
  Index from = index;
  if (node.op == Op::kGatherElements) {
    from[axis] = position({indices, index});
  } else if (node.op == Op::kGather) {
    const auto first = from.begin() + axis, last = first + indices->rank();
    const Dim found = position({indices, Index(first, last)});
    from.insert(from.erase(first, last), found);
  } else {
    Index row(index.begin(), index.begin() + indices->rank() - 1);
    from.erase(from.begin(), from.begin() + indices->rank() - 1);
    row.emplace_back();
    for (int64_t i = 0; i < indices->size(-1).constant(); ++i) {
      row.back() = i;
      from.insert(from.begin() + i, position({indices, row}));
    }
  }
  return Element{x, from};
}

Interval Elements::bound_origin(const Element& element) {
  const Value& value = *element.value;
  if (const std::optional<bool> is_zero = supposed_zero(element)) {
    took_zero_or_one_ |= !*is_zero && value.dtype() != DType::kBool;
    return Interval::of(*is_zero ? 0.0 : 1.0);
  }
  if (value.constant) return bound_constant(element);
  if (const Node* node = value.producer) {
    if (traits_of(node->op).elementwise) return bound_elementwise(*node, element.index);
    if (node->op == Op::kRange) return Interval::of(element.index[0]);
    const Dim flat = node->op == Op::kSizes ? flatten(element.index, value.shape()) : Dim(-1);
    if (flat.is_constant() && flat.constant() >= 0 && flat.constant() < std::ssize(node->dims("elements"))) {
      return Interval::of(node->dims("elements")[flat.constant()]);
    }
  }
  return value.dtype() == DType::kBool ? Interval{0, 1} : Interval{};
}

Interval Elements::bound_elementwise(const Node& node, const Index& index) {
  // A test against zero gives the same for every other number, so it needs no mask of zeros and ones.
  const auto is_zero = [](const Value* x) { return scalar_of(*x) == 0; };
  const bool tests_zero = (node.op == Op::kCast && node.output()->dtype() == DType::kBool) ||
                          (node.op == Op::kEqual && (is_zero(node.operands[0]) || is_zero(node.operands[1])));
  std::vector<Interval> operands;
  for (const Value* operand : node.operands) {
    const Element element = broadcast_from(operand, index);
    const std::optional<bool> zero = tests_zero && steps_ <= kMostSteps ? supposed_zero(origin(element)) : std::nullopt;
    operands.push_back(zero ? Interval::of(*zero ? 0.0 : 1.0) : bound(element));
  }
  // An integer is finite, and so a term such as BLOOM's ALiBi cannot undo a mask.
  if (node.op == Op::kCast && is_float(node.output()->dtype()) && !is_float(node.operands[0]->dtype())) {
    operands[0].least = std::max(operands[0].least, -0x1p63);
    operands[0].most = std::min(operands[0].most, 0x1p63);
  }
  return apply(node.op, node.output()->dtype(), operands);
}

Interval Elements::bound_constant(const Element& element) {
  for (const auto& [scanned, interval] : scanned_) {
    if (same(scanned, element)) return interval;
  }
  Interval interval = scan(*element.value->constant, element.index);
  constexpr int64_t kWorthKeeping = 1024;
  if (element.value->constant->elements() >= kWorthKeeping) scanned_.emplace_back(element, interval);
  return interval;
}

}  // namespace serrate::graph
