#include "graph/import/onnx/lowering.hpp"

#include <algorithm>

#include "graph/executor/evaluate.hpp"
#include "graph/ir/excerpt.hpp"
#include "graph/ir/fold_sizes.hpp"

namespace serrate::graph::onnx {
namespace {

constexpr int kMaxTraceDepth = 64;
constexpr size_t kMaxTracedNodes = 1024;

// Each node that needs a size follows it afresh. Arithmetic on shapes alone is folded as it comes, and does not count.
void limit_trace(size_t nodes, int depth) {
  require_supported(nodes <= kMaxTracedNodes && depth <= kMaxTraceDepth,
                    "a shape, an axis or a bound takes more than {} nodes or a chain of {} to work out, the limit",
                    kMaxTracedNodes, kMaxTraceDepth);
}

}  // namespace

std::optional<Constant> Call::compute(Value* x, int depth) {
  if (x->constant) return x->constant;
  if (const auto found = computed_.find(x); found != computed_.end()) return found->second;
  const Node* node = x->producer;
  if (node == nullptr || node->op == Op::kSizes || is_fused(node->op) || !has_few_elements(*x) ||
      (node->op == Op::kSlice && !(to_integers(node->dims("starts")) && to_integers(node->dims("steps"))))) {
    return std::nullopt;
  }
  limit_trace(computed_.size(), depth);
  Graph scratch;
  Values operands;
  for (Value* operand : node->operands) {
    std::optional<Constant> known = compute(operand, depth + 1);
    if (!known) return std::nullopt;
    operands.push_back(scratch.add_constant(std::move(*known)));
  }
  const Node* copy = scratch.add_node(node->op, operands, node->attributes, node->name);
  return computed_.emplace(x, evaluate(*copy)[0]).first->second;
}

std::optional<Shape> Call::trace(Value* x, std::map<const Value*, Shape>& traced, int depth) {
  if (auto known = known_elements(*x)) return known;
  if (!is_small(*x)) return std::nullopt;
  if (x->producer == nullptr) {
    const std::vector<Value*>& inputs = graph_.inputs();
    const auto input = static_cast<int>(std::ranges::lower_bound(inputs, x->id, {}, &Value::id) - inputs.begin());
    Shape& symbols = input_elements_[x];
    for (auto i = static_cast<int>(symbols.size()); i < product(x->shape()).constant(); ++i) {
      symbols.push_back(
          graph_.add_symbol({fmt::format("{}[{}]", excerpt(x->name), i), Symbol::Source::kInputElement, input, i}));
    }
    return symbols;
  }
  if (const auto found = traced.find(x); found != traced.end()) return found->second;
  limit_trace(traced.size(), depth);
  // Exporters pass fixed sizes through floats, as in int(width / heads).
  if (std::optional<Constant> fixed = compute(x)) return known_elements(*constant(std::move(*fixed)));
  std::vector<Shape> operands;
  for (Value* operand : x->producer->operands) {
    std::optional<Shape> elements = trace(operand, traced, depth + 1);
    if (!elements) return std::nullopt;
    operands.push_back(std::move(*elements));
  }
  std::optional<Shape> folded = fold_sizes(*x->producer, operands);
  if (folded) traced[x] = *folded;
  return folded;
}

Shape Call::elements(Value* x, const char* what) {
  require(x->dtype() == DType::kInt64 || x->dtype() == DType::kInt32, "its {} must be int64 or int32, not {}", what,
          x->type.text());
  Shape listed;
  if (x->constant) {
    for (int64_t i = 0; i < x->constant->elements(); ++i) listed.emplace_back(x->constant->integer(i));
    return listed;
  }
  std::map<const Value*, Shape> traced;
  std::optional<Shape> elements = trace(x, traced, 0);
  require_supported(elements.has_value(),
                    "its {} must follow by integer arithmetic from shapes, constants and small integer inputs", what);
  return std::move(*elements);
}

bool Call::is_given(const Dim& size) const {
  const std::optional<int> index = size.symbol_index();
  return index && graph_.symbols()[*index].source == Symbol::Source::kInputElement;
}

Value* Call::positions(const Dim& count, int axis, int rank) {
  Shape shape(rank, 1);
  shape[axis] = count;
  return reshape(range(count), shape);
}

Value* Call::is_within(Value* places, const Dim& size) {
  return add(Op::kAnd, {add(Op::kLessOrEqual, {this->size(0), places}), add(Op::kLess, {places, this->size(size)})});
}

Value* Call::clamped(Value* places, const Dim& size) {
  return add(Op::kMax, {add(Op::kMin, {places, this->size(size - 1)}), this->size(0)});
}

Value* Call::append(Value* x, int axis, Value* scalar) {
  Shape edge = x->shape();
  edge[axis] = 1;
  return add(Op::kConcat, {x, expand(scalar, edge)}, {{"axis", axis}});
}

int64_t Call::integer(const char* name) {
  const auto* value = attribute<int64_t>(name);
  require(value != nullptr, "the attribute '{}' is missing", name);
  return *value;
}

double Call::number(const char* name, double absent) {
  const auto found = node_.attributes.find(name);
  const bool is_whole = found != node_.attributes.end() && std::holds_alternative<int64_t>(found->second);
  return is_whole ? static_cast<double>(integer(name)) : attribute(name, absent);
}

int Call::axis(int rank, int64_t absent) {
  const int64_t axis = integer("axis", absent);
  require(axis >= -rank && axis < rank, "the axis is {}, but the rank is {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::optional<Shape> Call::list(const char* name, size_t index) {
  if (const auto* values = attribute<Integers>(name)) return to_shape(*values);
  if (optional(index) == nullptr) return std::nullopt;
  return elements(input(index), name);
}

void Call::refuse_unread_attributes() const {
  for (const auto& attribute : node_.attributes) {
    require_supported(read_.contains(attribute.first), "the attribute '{}' is not supported", attribute.first);
  }
}

Shape axis_flags(Builder& builder, const Shape& axes, int rank) {
  require(std::ssize(axes) <= rank, "it names {} axes, but the rank is {}", axes.size(), rank);
  Shape flags(rank, 0);
  Dim total = 0;
  for (int axis = 0; axis < rank; ++axis) {
    for (const Dim& named : axes) flags[axis] = max(flags[axis], is_equal(named, axis) + is_equal(named, axis - rank));
    total = total + flags[axis];
  }
  builder.check(is_equal(total, std::ssize(axes)), "the axes must differ, and be within the rank");
  return flags;
}

Shape without_flagged(const Shape& shape, const Shape& flags, size_t count) {
  Shape kept(shape.size() - count, 1);
  Dim place = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    // A flagged axis lands on the place of the next one that is kept, which then overwrites it.
    for (size_t i = axis > count ? axis - count : 0; i <= axis && i < kept.size(); ++i) {
      kept[i] = select(is_equal(place, static_cast<int64_t>(i)), shape[axis], kept[i]);
    }
    place = place + 1 - flags[axis];
  }
  return kept;
}

Shape flattened(const Shape& shape, int axis) {
  return {product(std::span(shape).first(axis)), product(std::span(shape).subspan(axis))};
}

}  // namespace serrate::graph::onnx
