// ONNX's operators that find elements, or put them in given places.
#include <algorithm>
#include <utility>

#include "graph/import/onnx/lowering.hpp"
#include "graph/ir/fold_sizes.hpp"

namespace serrate::graph::onnx {
namespace {

// With `positions` a range that is reshaped to lie along the axis, and each reduction keeping the rank, ArgMax is
//   reduce_min(where(equal(x, reduce_max(x)), positions, length)), or with select_last_index
//   reduce_max(where(equal(x, reduce_max(x)), positions, -1)).
// For floats the condition is or(equal(...), is_nan(x)): NaN wins, as it wins the reduction.
template <Op kExtreme>
Values find_extreme(Call& call) {
  Value* x = call.input(0);
  const int axis = call.axis(x->rank(), 0);
  const Dim length = x->size(axis);
  call.check(is_less(0, length), "the axis must not be empty");
  Shape shape = x->shape();
  shape[axis] = 1;
  Value* found = call.add(Op::kEqual, {x, call.add(kExtreme, {x}, {{"shape", shape}})});
  if (is_float(x->dtype())) found = call.add(Op::kOr, {found, call.add(Op::kIsNan, {x})});
  const bool last = call.integer("select_last_index", 0) != 0;
  Value* places = call.add(Op::kWhere, {found, call.positions(length, axis, x->rank()), call.size(last ? -1 : length)});
  Value* place = call.add(last ? Op::kReduceMax : Op::kReduceMin, {places}, {{"shape", shape}});
  if (call.integer("keepdims", 1) == 0) shape.erase(shape.begin() + axis);
  return {call.reshape(place, shape)};
}

// An integer tensor whose element at [i, j, ...] is first + steps[0] * i + steps[1] * j + ...
struct Ramp {
  Dim first;
  Shape steps;
};

// The ramp that a tensor's known elements form, taking every `gap`th from `offset` on.
std::optional<Ramp> listed_ramp(const Value& x, const Shape& shape, int64_t offset = 0, int64_t gap = 1) {
  const std::optional<Shape> known = known_elements(x);
  if ((!known && !x.constant) || product(shape) == 0) return std::nullopt;
  const auto at = [&](int64_t i) { return known ? (*known)[offset + i * gap] : x.constant->integer(offset + i * gap); };
  const Integers sizes = evaluate(shape, {});
  Ramp ramp{at(0), Shape(sizes.size(), 0)};
  int64_t run = 1;
  for (size_t axis = sizes.size(); axis-- > 0; run *= sizes[axis]) {
    if (sizes[axis] > 1) ramp.steps[axis] = at(run) - at(0);
    for (int64_t i = run; i < run * sizes[axis]; ++i) {
      if (at(i) - at(i - run) != ramp.steps[axis]) return std::nullopt;
    }
  }
  return ramp;
}

// The same elements in a shape that differs only in its axes of size 1.
std::optional<Ramp> reshaped(const Ramp& ramp, const Shape& from, const Shape& to) {
  Ramp result{ramp.first, Shape(to.size(), 0)};
  size_t place = 0;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) continue;
    while (place < to.size() && to[place] == 1) ++place;
    if (place == to.size() || to[place] != from[axis]) return std::nullopt;
    result.steps[place++] = ramp.steps[axis];
  }
  return result;
}

// Follows what exporters do to a range. An axis of size 1 gets the step 0, so that it broadcasts.
std::optional<Ramp> ramp_of(const Value& x, int depth = 0) {
  constexpr int kMostDepth = 16;
  const Node* node = x.producer;
  if (node == nullptr || node->op == Op::kSizes) return listed_ramp(x, x.shape());
  if (node->op == Op::kRange) return Ramp{0, {1}};
  const bool scales = node->op == Op::kMultiply, shifts = node->op == Op::kAdd;
  if (depth == kMostDepth || !(is_view(node->op) || scales || shifts)) return std::nullopt;
  std::optional<Ramp> ramp = ramp_of(*node->operands[0], depth + 1);
  if (!ramp) return std::nullopt;
  if (node->op == Op::kReshape) return reshaped(*ramp, node->operands[0]->shape(), x.shape());
  const std::optional<Shape> number = scales || shifts ? known_elements(*node->operands[1]) : Shape{0};
  if (!number || number->size() != 1) return std::nullopt;
  Shape steps = ramp->steps;
  steps.insert(steps.begin(), x.rank() - steps.size(), 0);
  Ramp result{scales ? ramp->first * number->front() : ramp->first + number->front(), steps};
  for (int axis = 0; axis < x.rank(); ++axis) {
    Dim& step = result.steps[axis];
    if (scales) step = step * number->front();
    if (node->op == Op::kTranspose) step = steps[node->integers("permutation")[axis]];
    if (node->op == Op::kSlice) {
      result.first = result.first + step * node->dims("starts")[axis];
      step = step * node->dims("steps")[axis];
    }
    if (x.size(axis) == 1) step = 0;
  }
  return result;
}

// The ramp of indices[..., which].
std::optional<Ramp> coordinate_of(const Value& indices, int64_t which) {
  const Shape outer(indices.shape().begin(), indices.shape().end() - 1);
  const int64_t depth = indices.size(-1).constant();
  if (std::optional<Ramp> listed = listed_ramp(indices, outer, which, depth)) return listed;
  const Node* node = indices.producer;
  const bool is_stack = node != nullptr && node->op == Op::kConcat && node->integer("axis") == indices.rank() - 1 &&
                        std::ranges::all_of(node->operands, [](const Value* part) { return part->size(-1) == 1; });
  std::optional<Ramp> ramp = ramp_of(is_stack ? *node->operands[which] : indices);
  if (!ramp) return std::nullopt;
  if (!is_stack) ramp->first = ramp->first + which * ramp->steps.back();
  ramp->steps.pop_back();
  return ramp;
}

struct Span {
  Dim first, count = 1;
  int64_t step = 1;
};

// The slice of each leading axis of x that the indices name, in order, if they come from x[a:b:c, ...] = updates.
std::optional<std::vector<Span>> spans_of(const Value& x, const Value& indices) {
  std::vector<Span> spans;
  int axis = 0;
  const auto has_more_axes = [&] {
    while (axis < indices.rank() - 1 && indices.size(axis) == 1) ++axis;
    return axis < indices.rank() - 1;
  };
  for (int which = 0; which < indices.size(-1).constant(); ++which) {
    std::optional<Ramp> ramp = coordinate_of(indices, which);
    if (!ramp) return std::nullopt;
    Span& span = spans.emplace_back(Span{ramp->first + is_less(ramp->first, 0) * x.size(which)});
    if (has_more_axes() && ramp->steps[axis] != 0 && ramp->steps[axis].is_constant()) {
      span.count = indices.size(axis);
      span.step = std::exchange(ramp->steps[axis++], 0).constant();
    }
    if (std::ranges::any_of(ramp->steps, [](const Dim& step) { return step != 0; })) return std::nullopt;
    // Indices that change sign are no slice.
    const Dim last = ramp->first + (span.count - 1) * span.step;
    if (span.count.least() > 0 && is_less(ramp->first, 0) + is_less(last, 0) == 1) return std::nullopt;
  }
  return has_more_axes() ? std::nullopt : std::optional(spans);
}

using Combine = std::function<Value*(Value* old, Value* update)>;

// An assignment to the whole of a tensor leaves no node, so that a mask which is written so can still be proved.
Value* assign_slices(Call& call, Value* x, Value* updates, std::span<const Span> spans, const Combine& combine,
                     int axis = 0) {
  if (axis == std::ssize(spans)) return combine(x, updates);
  const auto& [first, count, step] = spans[axis];
  const Dim size = x->size(axis);
  Value* old = call.slice(x, axis, first, count, step);
  Value* changed = assign_slices(call, old, updates, spans, combine, axis + 1);
  if (old == x) return changed;
  const Dim last = first + (count - 1) * step;
  call.check(max(is_equal(count, 0), is_less(-1, min(first, last)) * is_less(max(first, last), size)),
             "the indices must be within the data");
  const auto with = [&](Op op, Value* y, const Dim& number) { return call.add(op, {y, call.size(number)}); };
  Value *own = call.range(size), *offsets = with(Op::kSubtract, own, first), *turns = with(Op::kDivide, offsets, step);
  Value* is_on_step = with(Op::kEqual, with(Op::kRemainder, offsets, step), 0);
  Value* is_named = call.add(Op::kAnd, {is_on_step, call.is_within(turns, count)});
  Value* places = call.add(Op::kWhere, {is_named, with(Op::kAdd, turns, size), own});
  return call.add(Op::kGather, {call.add(Op::kConcat, {x, changed}, {{"axis", axis}}), places}, {{"axis", axis}});
}

// As in x[arange(batch), places] = updates.
bool names_one_in_each_row(const Value& x, const Value& indices) {
  if (indices.rank() != 2 || indices.size(1) == 0 || indices.size(0) != x.size(0)) return false;
  const std::optional<Ramp> ramp = coordinate_of(indices, 0);
  return ramp && ramp->first == 0 && ramp->steps == Shape{1};
}

// A pass over x for each index, which may then repeat; or one for all, if each has a row of its own.
Value* assign_each(Call& call, Value* x, Value* indices, Value* updates, const Combine& combine) {
  constexpr int64_t kMostIndices = 64;
  const Dim count = flattened(indices->shape(), indices->rank() - 1)[0];
  const bool is_by_rows = names_one_in_each_row(*x, *indices);
  require_supported(is_by_rows || (count.is_constant() && count.constant() <= kMostIndices),
                    "its indices must name a slice or one place in each row, or be a fixed count of at most {}",
                    kMostIndices);
  const Shape shape = x->shape(), leading(shape.begin(), shape.begin() + indices->size(-1).constant());
  const Shape matrix = flattened(shape, static_cast<int>(leading.size()));
  Value* rows = call.positions(matrix[0], 0, 2);
  Value* named = call.reshape(call.add(Op::kGatherNd, {call.reshape(rows, leading), indices}), {count});
  if (is_by_rows) {
    const Dim places = product(std::span(leading).subspan(1));
    Value* is_named =
        call.add(Op::kEqual, {call.reshape(rows, {count, places, 1}), call.reshape(named, {count, 1, 1})});
    x = call.reshape(x, {count, places, matrix[1]});
    return call.reshape(call.add(Op::kWhere, {is_named, combine(x, call.reshape(updates, {count, 1, matrix[1]})), x}),
                        shape);
  }
  x = call.reshape(x, matrix);
  updates = call.reshape(updates, {count, matrix[1]});
  for (int64_t i = 0; i < count.constant(); ++i) {
    Value* is_named = call.add(Op::kEqual, {rows, call.slice(named, 0, i, 1)});
    x = call.add(Op::kWhere, {is_named, combine(x, call.slice(updates, 0, i, 1)), x});
  }
  return call.reshape(x, shape);
}

Combine reduction_of(Call& call, DType dtype) {
  const auto name = call.attribute<std::string>("reduction", "none");
  if (name == "none") return [](Value*, Value* update) { return update; };
  const bool grows = name == "add" || name == "max";
  require(grows || name == "mul" || name == "min", "reduction must be none, add, mul, max or min");
  Op op = name == "add" ? Op::kAdd : name == "mul" ? Op::kMultiply : grows ? Op::kMax : Op::kMin;
  if (dtype == DType::kBool) op = grows ? Op::kOr : Op::kAnd;
  return [&call, op](Value* old, Value* update) { return call.add(op, {old, update}); };
}

Values scatter_nd(Call& call) {
  Value *x = call.input(0), *indices = call.input(1), *updates = call.input(2);
  require(indices->dtype() == DType::kInt64 && indices->rank() > 0 && indices->size(-1).is_constant() &&
              indices->size(-1).constant() <= x->rank(),
          "its indices are {}; they must be int64, with a fixed last size of at most the data's rank",
          indices->type.text());
  const int outer = indices->rank() - 1, depth = static_cast<int>(indices->size(-1).constant());
  const auto wanted = [&](int axis) { return axis < outer ? indices->size(axis) : x->size(axis - outer + depth); };
  bool fits = updates->dtype() == x->dtype() && updates->rank() == outer + x->rank() - depth;
  for (int axis = 0; fits && axis < updates->rank(); ++axis) {
    fits = is_equal(updates->size(axis), wanted(axis)) != 0;
    if (fits) call.assume_equal(updates->size(axis), wanted(axis));
  }
  require(fits, "its updates, {}, do not fit {} and the indices {}", updates->type.text(), x->type.text(),
          indices->type.text());
  const Combine combine = reduction_of(call, x->dtype());
  const std::optional<std::vector<Span>> spans = spans_of(*x, *indices);
  if (!spans) return {assign_each(call, x, indices, updates, combine)};
  Shape block = x->shape();
  for (int axis = 0; axis < depth; ++axis) block[axis] = (*spans)[axis].count;
  return {assign_slices(call, x, call.reshape(updates, block), *spans, combine)};
}

constexpr Lowering kLowerings[] = {
    {"ArgMax", find_extreme<Op::kReduceMax>, 1},
    {"ArgMin", find_extreme<Op::kReduceMin>, 1},
    {"ScatterND", scatter_nd, 3},
};

}  // namespace

std::span<const Lowering> search_lowerings() { return kLowerings; }

}  // namespace serrate::graph::onnx
