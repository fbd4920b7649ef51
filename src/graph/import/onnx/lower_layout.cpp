// ONNX's operators that make, move and choose elements.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/import/onnx/lowering.hpp"

namespace serrate::graph::onnx {
namespace {

Shape shape_operand(Call& call, size_t index) {
  Shape shape = call.elements(call.input(index), "shape");
  require_supported(shape.size() <= SERRATE_MAX_RANK, "a value has rank {}; the limit is {}", shape.size(),
                    SERRATE_MAX_RANK);
  return shape;
}

Values constant(Call& call) {
  if (const auto* tensor = call.attribute<Constant>("value")) return {call.constant(*tensor)};
  if (const auto* value = call.attribute<double>("value_float")) return {call.scalar(DType::kFloat32, *value)};
  if (const auto* value = call.attribute<int64_t>("value_int")) return {call.size(*value)};
  if (const auto* list = call.attribute<Integers>("value_ints")) {
    return {call.sizes(to_shape(*list), {std::ssize(*list)})};
  }
  const auto* list = call.attribute<std::vector<double>>("value_floats");
  call.refuse_unread_attributes();
  require(list != nullptr, "it has no value");
  Constant values(DType::kFloat32, {std::ssize(*list)});
  for (int64_t i = 0; i < values.elements(); ++i) values.set(i, (*list)[i]);
  return {call.constant(values)};
}

Values constant_of_shape(Call& call) {
  const Constant value = call.attribute("value", Constant(DType::kFloat32, {}));
  require(value.elements() == 1, "its value has {} elements, not 1", value.elements());
  return {call.expand(call.constant(value.reshaped({})), shape_operand(call, 0))};
}

Values shape(Call& call) {
  const Shape& sizes = call.input(0)->shape();
  const int64_t rank = std::ssize(sizes);
  const auto place = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const int64_t start = place(call.integer("start", 0)), end = std::max(start, place(call.integer("end", rank)));
  return {call.sizes({sizes.begin() + start, sizes.begin() + end}, {end - start})};
}

// How many steps, each `step` long and that above 0, it takes to cover a distance.
Dim count_steps(const Dim& distance, const Dim& step) {
  return step == 1 ? max(distance, 0) : select(is_less(0, distance), (distance - 1) / step + 1, 0);
}

Dim count_steps(const Dim& start, const Dim& end, const Dim& step) {
  return select(is_less(0, step), count_steps(end - start, step), count_steps(start - end, 0 - step));
}

// A bound of a range that is a whole number, even if it is held as a float.
Dim whole_bound(Call& call, Value* x, const char* what) {
  if (!is_float(x->dtype())) return call.elements(x, what)[0];
  const std::optional<Constant> fixed = call.compute(x);
  if (fixed && fixed->number(0) == static_cast<double>(fixed->integer(0))) return fixed->integer(0);
  while (is_float(x->dtype()) && x->producer != nullptr &&
         (x->producer->op == Op::kCast || x->producer->op == Op::kReshape)) {
    x = x->producer->operands[0];
  }
  require_supported(!is_float(x->dtype()), "a range of floats must be constant, or run between sizes");
  return call.elements(call.cast(x, DType::kInt64), what)[0];
}

Dim range_length(Call& call, Value* start, Value* limit, Value* delta) {
  if (is_float(start->dtype())) {
    const auto from = call.compute(start), to = call.compute(limit), by = call.compute(delta);
    if (from && to && by) {
      const double steps = std::ceil((to->number(0) - from->number(0)) / by->number(0));
      require(steps < kBeyondAnySize, "the range has no end");
      return static_cast<int64_t>(std::max(steps, 0.0));
    }
  }
  const Dim step = whole_bound(call, delta, "step");
  call.check(1 - is_equal(step, 0), "the step must not be 0");
  return count_steps(whole_bound(call, start, "start"), whole_bound(call, limit, "limit"), step);
}

Values range(Call& call) {
  Value *start = call.input(0), *limit = call.input(1), *delta = call.input(2);
  call.ignore("stash_type");  // The arithmetic is never narrower than float32.
  for (const Value* x : {start, limit, delta}) {
    require(x->dtype() == start->dtype() && product(x->shape()) == 1, "its inputs must be scalars of one type");
  }
  const Dim count = range_length(call, start, limit, delta);
  const auto is = [](const Value* x, double value) { return x->constant && x->constant->number(0) == value; };
  const DType wide = size_of(start->dtype()) == 2 ? DType::kFloat32 : start->dtype();
  Value* result = call.cast(call.range(count), wide);
  if (!is(delta, 1)) result = call.add(Op::kMultiply, {result, call.cast(call.reshape(delta, {}), wide)});
  if (!is(start, 0)) result = call.add(Op::kAdd, {result, call.cast(call.reshape(start, {}), wide)});
  return {call.cast(result, start->dtype())};
}

Values reshape(Call& call) {
  Shape shape = shape_operand(call, 1);
  Value* x = call.input(0);
  const bool copies_zeros = call.integer("allowzero", 0) == 0;
  require(std::count(shape.begin(), shape.end(), -1) <= 1, "the shape {} has more than one -1", text_of(shape));
  const Dim total = product(x->shape());
  Shape inferred(shape.size(), 0);
  Dim known = 1, inferred_count = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Dim& size = shape[axis];
    // A size of x, or a factor of its count, is never -1, and is 0 only if x is empty. It stays as it is, which keeps
    // an exporter's [batch, length] plain enough to fuse.
    const bool is_own = !size.is_constant() && (std::ranges::count(x->shape(), size) > 0 ||
                                                (size.least() >= 0 && total / size * size == total));
    if (!is_own) {
      inferred[axis] = is_equal(size, -1);
      if (copies_zeros && axis < x->shape().size()) size = select(size, size, x->shape()[axis]);
    }
    known = known * select(inferred[axis], 1, size);
    inferred_count = inferred_count + inferred[axis];
  }
  call.check(is_less(inferred_count, 2), "only one size may be -1");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (inferred[axis] != 0) shape[axis] = select(inferred[axis], total / known, shape[axis]);
  }
  return {call.reshape(x, shape)};
}

Values flatten(Call& call) {
  Value* x = call.input(0);
  const int axis = call.integer("axis", 1) == x->rank() ? x->rank() : call.axis(x->rank(), 1);
  return {call.reshape(x, flattened(x->shape(), axis))};
}

Values squeeze(Call& call) {
  Value* x = call.input(0);
  std::optional<Shape> axes = call.list("axes", 1);
  if (!axes || axes->empty()) {
    axes.emplace();
    for (int axis = 0; axis < x->rank(); ++axis) {
      if (x->size(axis) == 1) {
        axes->emplace_back(axis);
      } else {
        call.check(1 - is_equal(x->size(axis), 1), "a size of 1 would change the rank");
      }
    }
  }
  const Shape flags = axis_flags(call, *axes, x->rank());
  for (int axis = 0; axis < x->rank(); ++axis) {
    call.check(select(flags[axis], is_equal(x->size(axis), 1), 1), "a squeezed axis must have size 1");
  }
  return {call.reshape(x, without_flagged(x->shape(), flags, axes->size()))};
}

Values unsqueeze(Call& call) {
  Value* x = call.input(0);
  const std::optional<Shape> axes = call.list("axes", 1);
  require(axes.has_value(), "its axes are missing");
  const size_t rank = x->rank() + axes->size();
  require_supported(rank <= SERRATE_MAX_RANK, "a value has rank {}; the limit is {}", rank, SERRATE_MAX_RANK);
  Shape shape;
  Dim source = 0;
  for (const Dim& flag : axis_flags(call, *axes, static_cast<int>(rank))) {
    Dim size = 1;
    for (int axis = 0; axis < x->rank(); ++axis) size = select(is_equal(source, axis), x->size(axis), size);
    shape.push_back(select(flag, 1, size));
    source = source + 1 - flag;
  }
  return {call.reshape(x, shape)};
}

Values transpose(Call& call) {
  Integers reversed(call.input(0)->rank());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return {call.transpose(call.input(0), call.attribute("perm", reversed))};
}

Values expand(Call& call) {
  Value* x = call.input(0);
  for (int axis = -1; - axis <= x->rank(); --axis) {
    const Shape wanted = shape_operand(call, 1);
    if (-axis > std::ssize(wanted)) break;
    const Dim own = x->size(axis), size = wanted.end()[axis];
    if (own == 1 || size == 1 || own == size) continue;
    if (!own.is_constant() && (size.is_constant() || own.most() <= 1)) {
      x = call.stretch(x, axis, size);
    } else if (own.is_constant() || call.is_given(size) || size.most() <= 1) {
      call.check(max(is_equal(size, 1), is_equal(size, own)), "the shapes must broadcast");
    } else {
      call.assume_equal(own, size);
    }
  }
  Shape shape = shape_operand(call, 1);
  if (std::ssize(shape) < x->rank()) shape.insert(shape.begin(), x->rank() - shape.size(), 1);
  for (int axis = -1; - axis <= x->rank(); --axis) {
    if (x->size(axis) != 1) shape.end()[axis] = x->size(axis);
  }
  return {call.expand(x, shape)};
}

Values tile(Call& call) {
  Value* x = call.input(0);
  const Shape repeats = shape_operand(call, 1);
  require(std::ssize(repeats) == x->rank(), "it has {} repeats for {}", repeats.size(), x->type.text());
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    Shape shape = x->shape();
    const Shape parts = flattened(shape, axis);
    shape[axis] = shape[axis] * repeats[axis];
    if (x->size(axis) != 1)
      x = call.expand(call.reshape(x, {parts[0], 1, parts[1]}), {parts[0], repeats[axis], parts[1]});
    x = product(x->shape()) == product(shape) ? call.reshape(x, shape) : call.expand(x, shape);
  }
  return {x};
}

// Where a bound of a slice falls: within [0, size] going forwards, and [least, size - 1] going backwards.
Dim place(const Dim& bound, const Dim& size, const Dim& forwards, int64_t least) {
  Dim low = select(forwards, 0, least), high = size - 1 + forwards;
  if (bound.least() >= kBeyondAnySize) return high;
  if (bound.most() <= -kBeyondAnySize) return min(low, high);
  return select(is_less(bound, 0), min(max(bound + size, low), high), min(bound, high));
}

Values slice(Call& call) {
  Value* x = call.input(0);
  const Shape starts = call.elements(call.input(1), "starts"), ends = call.elements(call.input(2), "ends");
  Integers leading(starts.size());
  std::iota(leading.begin(), leading.end(), 0);
  const Shape axes = call.list("axes", 3).value_or(to_shape(leading));
  const Shape steps = call.list("steps", 4).value_or(Shape(starts.size(), 1));
  require(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
          "its starts, ends, axes and steps differ in length");
  axis_flags(call, axes, x->rank());
  for (const Dim& step : steps) call.check(1 - is_equal(step, 0), "a step must not be 0");
  Shape firsts, strides, shape;
  for (int axis = 0; axis < x->rank(); ++axis) {
    const Dim& size = x->size(axis);
    Dim start = 0, end = size, step = 1;
    for (size_t i = 0; i < axes.size(); ++i) {
      const Dim named = is_equal(axes[i], axis) + is_equal(axes[i], axis - x->rank());
      start = select(named, starts[i], start);
      end = select(named, ends[i], end);
      step = select(named, steps[i], step);
    }
    if (step != 1) step = max(min(step, kBeyondAnySize), -kBeyondAnySize);
    const Dim forwards = is_less(0, step), first = place(start, size, forwards, 0),
              last = place(end, size, forwards, -1);
    // The last n of an axis, in the form that shows its bound.
    const bool is_tail = step == 1 && last == size && start.most() < 0 && start.least() > -kBeyondAnySize;
    shape.push_back(is_tail ? min(0 - start, size) : count_steps(first, last, step));
    firsts.push_back(first);
    strides.push_back(shape.back().most() <= 1 ? 1 : step);
  }
  if (shape == x->shape() && strides == Shape(x->rank(), 1)) return {x};
  return {call.add(Op::kSlice, {x}, {{"starts", firsts}, {"steps", strides}, {"shape", shape}})};
}

Values split(Call& call) {
  Value* x = call.input(0);
  const int axis = call.axis(x->rank(), 0);
  const auto parts = static_cast<int64_t>(call.output_count());
  require(parts > 0 && call.integer("num_outputs", parts) == parts, "num_outputs is not its count of outputs");
  std::optional<Shape> sizes = call.list("split", 1);
  if (!sizes) {
    const Dim even = x->size(axis) / parts;
    const Dim each = even * parts == x->size(axis) ? even : (x->size(axis) + parts - 1) / parts;
    sizes = Shape(parts, each);
    sizes->back() = x->size(axis) - each * (parts - 1);
  }
  require(std::ssize(*sizes) == parts, "it has {} sizes for {} outputs", sizes->size(), parts);
  call.check(is_equal(std::accumulate(sizes->begin(), sizes->end(), Dim(0)), x->size(axis)),
             "the parts must add up to the axis");
  Values results;
  Dim start = 0;
  for (const Dim& size : *sizes) {
    call.check(1 - is_less(size, 0), "a size must not be negative");
    results.push_back(call.slice(x, axis, start, size));
    start = start + size;
  }
  return results;
}

Values concat(Call& call) {
  Values parts{call.input(0)};
  const int rank = parts[0]->rank(), joint = call.axis(rank, call.integer("axis"));
  for (size_t i = 1; i < call.input_count(); ++i) {
    parts.push_back(call.input(i));
    for (int axis = 0; axis < rank && parts[i]->rank() == rank; ++axis) {
      if (axis != joint) call.match(parts[0], axis, parts[i], axis);
    }
  }
  return parts.size() == 1 ? parts : Values{call.add(Op::kConcat, parts, {{"axis", joint}})};
}

Values gather(Call& call) {
  return {call.add(Op::kGather, {call.input(0), call.input(1)}, {{"axis", call.axis(call.input(0)->rank(), 0)}})};
}

Values gather_elements(Call& call) {
  Value *x = call.input(0), *indices = call.input(1);
  const int along = call.axis(x->rank(), 0);
  Value* result = call.add(Op::kGatherElements, {x, indices}, {{"axis", along}});
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (axis != along) call.check(1 - is_less(x->size(axis), indices->size(axis)), "the indices must fit the data");
  }
  return {result};
}

Values gather_nd(Call& call) {
  Value* indices = call.input(1);
  const int64_t batch_axes = call.integer("batch_dims", 0);
  require(batch_axes >= 0 && batch_axes < indices->rank(), "batch_dims is {}, beyond the indices' rank", batch_axes);
  // A batch axis is one more coordinate: each index's own position along it.
  Values coordinates;
  Shape column = indices->shape();
  column.back() = 1;
  for (int axis = 0; axis < batch_axes; ++axis) {
    Value* own = call.expand(call.positions(column[axis], axis, indices->rank()), column);
    coordinates.push_back(call.cast(own, indices->dtype()));
  }
  coordinates.push_back(indices);
  if (batch_axes > 0) indices = call.add(Op::kConcat, coordinates, {{"axis", indices->rank() - 1}});
  return {call.add(Op::kGatherNd, {call.input(0), indices})};
}

Values trilu(Call& call) {
  Value* x = call.input(0);
  require(x->rank() >= 2, "its input is {}, not a matrix", x->type.text());
  Value *diagonal = call.reshape(call.range(x->size(-2)), {x->size(-2), 1}), *columns = call.range(x->size(-1));
  if (Value* k = call.optional(1)) {
    // The sum must not wrap. A size is left as it is, since masks are proved from it.
    if (k->producer == nullptr || k->producer->op != Op::kSizes) {
      k = call.add(Op::kMin, {k, call.size(kBeyondAnySize)});
    }
    diagonal = call.add(Op::kAdd, {diagonal, call.reshape(k, {})});
  }
  Value* kept =
      call.add(Op::kLessOrEqual, call.integer("upper", 1) != 0 ? Values{diagonal, columns} : Values{columns, diagonal});
  return {call.add(Op::kWhere, {kept, x, call.scalar(x->dtype(), 0)})};
}

Values dropout(Call& call) {
  call.ignore("ratio");
  call.ignore("seed");
  const Value* training = call.optional(2);
  require_supported(training == nullptr || (training->constant && training->constant->uniform() == 0),
                    "training mode is not supported");
  return {call.input(0), call.expand(call.scalar(DType::kBool, 1), call.input(0)->shape())};
}

constexpr Lowering kLowerings[] = {
    {"Concat", concat, kAnyCount},
    {"Constant", constant, 0},
    {"ConstantOfShape", constant_of_shape, 1},
    {"Dropout", dropout, 3},
    {"Expand", expand, 2},
    {"Flatten", flatten, 1},
    {"Gather", gather, 2},
    {"GatherElements", gather_elements, 2},
    {"GatherND", gather_nd, 2},
    {"Identity", [](Call& call) -> Values { return {call.input(0)}; }, 1},
    {"Range", range, 3},
    {"Reshape", reshape, 2},
    {"Shape", shape, 1},
    {"Size", [](Call& call) -> Values { return {call.size(product(call.input(0)->shape()))}; }, 1},
    {"Slice", slice, 5},
    {"Split", split, 2},
    {"Squeeze", squeeze, 2},
    {"Tile", tile, 2},
    {"Transpose", transpose, 1},
    {"Trilu", trilu, 2},
    {"Unsqueeze", unsqueeze, 2},
};

}  // namespace

std::span<const Lowering> layout_lowerings() { return kLowerings; }

}  // namespace serrate::graph::onnx
