// ONNX's Resize and Pad. Each works out, an axis at a time, which places of the input it reads, and gathers those.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/import/onnx/lowering.hpp"

namespace serrate::graph::onnx {
namespace {

// One axis of a Resize. Its scale is the fraction over / under, which keeps ties between two neighbours exact.
struct Scaling {
  int axis;
  Dim from, to, over, under;
};

Scaling scaled_by(int axis, const Dim& size, double scale) {
  constexpr double kMostScale = 1 << 20;
  require(scale > 0, "a scale is {}; it must be positive", scale);
  require_supported(scale <= kMostScale && 1 / scale <= kMostScale, "a scale is beyond {} either way", kMostScale);
  int64_t under = 1;
  for (scale = static_cast<float>(scale); scale != std::floor(scale); scale *= 2) under *= 2;
  const auto over = static_cast<int64_t>(scale);
  return {axis, size, size * over / under, over, under};
}

void keep_aspect_ratio(std::vector<Scaling>& scalings, bool by_least) {
  Dim over = scalings[0].over, under = scalings[0].under;
  for (const Scaling& each : std::span(scalings).subspan(1)) {
    const Dim own = each.over * under, best = over * each.under;
    const Dim wins = by_least ? is_less(own, best) : is_less(best, own);
    over = select(wins, each.over, over);
    under = select(wins, each.under, under);
  }
  for (Scaling& each : scalings)
    each = {each.axis, each.from, (2 * each.from * over + under) / (2 * under), over, under};
}

std::vector<Scaling> scalings_of(Call& call) {
  const Value* x = call.input(0);
  Integers axes(x->rank());
  std::iota(axes.begin(), axes.end(), 0);
  axes = call.attribute("axes", axes);
  axis_flags(call, to_shape(axes), x->rank());
  // Before opset 13, an empty list stands for an absent one.
  const auto given = [&](size_t index) {
    return call.optional(index) != nullptr && product(call.input(index)->shape()) != 0 ? call.input(index) : nullptr;
  };
  Value *scales = given(2), *sizes = given(3);
  require((scales == nullptr) != (sizes == nullptr) && (scales ? scales : sizes)->shape() == Shape{std::ssize(axes)},
          "it needs either scales or sizes, with one for each of {} axes", axes.size());
  const std::optional<Constant> factors = scales ? call.compute(scales) : std::nullopt;
  require_supported(scales == nullptr || factors, "its scales must be constant");
  const Shape wanted = sizes ? call.elements(sizes, "sizes") : Shape();
  std::vector<Scaling> scalings;
  for (int i = 0; i < std::ssize(axes); ++i) {
    const auto axis = static_cast<int>(axes[i] + x->rank()) % x->rank();
    const Dim& size = x->size(axis);
    if (sizes != nullptr) call.check(1 - is_less(wanted[i], 0), "a size must not be negative");
    scalings.push_back(factors ? scaled_by(axis, size, factors->number(i))
                               : Scaling{axis, size, wanted[i], wanted[i], size});
  }
  const auto policy = call.attribute<std::string>("keep_aspect_ratio_policy", "stretch");
  require(policy == "stretch" || policy == "not_larger" || policy == "not_smaller",
          "keep_aspect_ratio_policy must be stretch, not_larger or not_smaller");
  if (sizes != nullptr && policy != "stretch") keep_aspect_ratio(scalings, policy == "not_larger");
  return scalings;
}

// Places and weights are worked out in float64. There are few: some for each place of one axis.
class Resizer {
 public:
  explicit Resizer(Call& call)
      : call_(call),
        mode_(call.attribute<std::string>("mode", "nearest")),
        rounding_(call.attribute<std::string>("nearest_mode", "round_prefer_floor")),
        transformation_(call.attribute<std::string>("coordinate_transformation_mode", "half_pixel")),
        cubic_a_(call.number("cubic_coeff_a", -0.75)),
        antialias_(call.integer("antialias", 0) != 0),
        excludes_outside_(call.integer("exclude_outside", 0) != 0) {
    require(mode_ == "nearest" || mode_ == "linear" || mode_ == "cubic", "mode must be nearest, linear or cubic");
    require_supported(transformation_ != "tf_crop_and_resize", "tf_crop_and_resize is not supported");
    call.ignore("extrapolation_value");  // That mode alone reads it, and the input roi.
  }

  Value* resize(Value* x, const std::vector<Scaling>& scalings) {
    const DType dtype = x->dtype();
    const bool is_nearest = mode_ == "nearest";
    require_supported(is_nearest || is_float(dtype), "only floats are interpolated");
    for (const Scaling& along : scalings) {
      if (along.over == along.under) continue;
      x = is_nearest ? nearest(x, along) : interpolate(size_of(dtype) == 2 ? call_.cast(x, DType::kFloat32) : x, along);
    }
    return call_.cast(x, dtype);
  }

 private:
  Value* real(const Dim& size) { return call_.cast(call_.size(size), DType::kFloat64); }
  Value* counting(const Dim& count) { return call_.cast(call_.range(count), DType::kFloat64); }
  Value* with(Op op, Value* x, double number) { return call_.add(op, {x, call_.scalar(DType::kFloat64, number)}); }
  Value* gather(Value* x, int axis, Value* places) {
    return call_.add(Op::kGather, {x, call_.clamped(places, x->size(axis))}, {{"axis", axis}});
  }

  // Where each place y of the output lies in the input: (step * y + first) / divisor.
  Value* centres(const Scaling& along) {
    const auto& [axis, from, to, over, under] = along;
    Dim step = 2 * under, first = under - over, divisor = 2 * over;
    if (transformation_ == "asymmetric") {
      first = 0;
    } else if (transformation_ == "tf_half_pixel_for_nn") {
      first = under;
    } else if (transformation_ == "half_pixel_symmetric") {
      first = first + from * over - to * under;
    } else if (transformation_ == "pytorch_half_pixel") {
      first = first * is_less(1, to);
    } else if (transformation_ == "align_corners") {
      step = (from - 1) * under;
      first = 0;
      divisor = max(from * over - under, 1);
    } else {
      require(transformation_ == "half_pixel", "its coordinate_transformation_mode is none of ONNX's");
    }
    Value* steps = call_.add(Op::kMultiply, {counting(to), real(step)});
    return call_.add(Op::kDivide, {call_.add(Op::kAdd, {steps, real(first)}), real(divisor)});
  }

  Value* nearest(Value* x, const Scaling& along) {
    const bool ceils = rounding_ == "ceil" || rounding_ == "round_prefer_floor";
    require(ceils || rounding_ == "floor" || rounding_ == "round_prefer_ceil", "its nearest_mode is none of ONNX's");
    Value* places = centres(along);
    if (rounding_.starts_with("round")) places = with(Op::kAdd, places, ceils ? -0.5 : 0.5);
    return gather(x, along.axis, call_.cast(call_.add(ceils ? Op::kCeil : Op::kFloor, {places}), DType::kInt64));
  }

  // The weight of a neighbour at this distance, which is not negative.
  Value* filter(Value* distance) {
    const auto polynomial = [&](double most, std::initializer_list<double> coefficients) {
      Value *x = with(Op::kMin, distance, most), *sum = call_.scalar(DType::kFloat64, 0);
      for (const double each : coefficients) sum = with(Op::kAdd, call_.add(Op::kMultiply, {sum, x}), each);
      return sum;
    };
    if (mode_ == "linear") return polynomial(1, {-1, 1});
    const double a = cubic_a_;
    Value *inner = polynomial(1, {a + 2, -a - 3, 0, 1}), *outer = polynomial(2, {a, -5 * a, 8 * a, -4 * a});
    return call_.add(Op::kWhere, {with(Op::kLess, distance, 1), inner, outer});
  }

  Value* interpolate(Value* x, const Scaling& along) {
    // Against aliasing, the filter widens by as much as the axis shrinks.
    const Dim widened = antialias_ ? max(along.over, along.under) : along.over;
    const int64_t radius = mode_ == "linear" ? 1 : 2;
    const Dim reach = antialias_ ? (radius * widened + along.over - 1) / along.over : radius;
    Value* centre = call_.reshape(centres(along), {along.to, 1});
    Value* offsets = call_.add(Op::kAdd, {counting(2 * reach), real(1 - reach)});
    Value* neighbours = call_.add(Op::kAdd, {call_.add(Op::kFloor, {centre}), offsets});
    Value* places = call_.cast(neighbours, DType::kInt64);
    Value* distance = call_.add(Op::kAbs, {call_.add(Op::kSubtract, {neighbours, centre})});
    if (antialias_) {
      distance = call_.add(Op::kDivide, {call_.add(Op::kMultiply, {distance, real(along.over)}), real(widened)});
    }
    Value* weights = filter(distance);
    if (excludes_outside_) weights = call_.add(Op::kWhere, {call_.is_within(places, along.from), weights, real(0)});
    if (excludes_outside_ || antialias_) {
      weights = call_.add(Op::kDivide, {weights, call_.add(Op::kReduceSum, {weights}, {{"shape", centre->shape()}})});
    }

    Shape shape = x->shape();
    const Dim before = flattened(shape, along.axis)[0], after = flattened(shape, along.axis + 1)[1];
    Value* terms = gather(call_.reshape(x, {before, along.from, after}), 1, places);
    weights = call_.reshape(call_.cast(weights, x->dtype()), {along.to, 2 * reach, 1});
    Value* sums = call_.add(Op::kReduceSum, {call_.add(Op::kMultiply, {terms, weights})},
                            {{"shape", Shape{before, along.to, 1, after}}});
    shape[along.axis] = along.to;
    return call_.reshape(sums, shape);
  }

  Call& call_;
  std::string mode_, rounding_, transformation_;
  double cubic_a_;
  bool antialias_, excludes_outside_;
};

Values resize(Call& call) {
  Resizer resizer(call);
  return {resizer.resize(call.input(0), scalings_of(call))};
}

Value* pad_axis(Call& call, Value* x, int axis, const Dim& before, const Dim& after, const std::string& mode) {
  const auto with = [&](Op op, Value* y, const Dim& size) { return call.add(op, {y, call.size(size)}); };
  const Dim size = x->size(axis), padded = size + before + after;
  call.check(1 - is_less(mode == "constant" ? padded : min(before, after), 0),
             "only the constant mode may crop, and by no more than the axis");
  Value* places = with(Op::kSubtract, call.range(padded), before);
  if (mode == "constant") {
    x = call.append(x, axis, call.optional(2) ? call.reshape(call.input(2), {}) : call.scalar(x->dtype(), 0));
    places = call.add(Op::kWhere, {call.is_within(places, size), places, call.size(size)});
  } else if (mode == "edge") {
    places = call.clamped(places, size);
  } else if (mode == "wrap") {
    places = with(Op::kRemainder, places, size);  // Gathering counts a negative place from the end.
  } else {
    const Dim period = 2 * size - 2;
    places = with(Op::kRemainder, call.add(Op::kAbs, {places}), period);
    places = call.add(Op::kMin, {places, call.add(Op::kSubtract, {call.size(period), places})});
  }
  return call.add(Op::kGather, {x, places}, {{"axis", axis}});
}

Values pad(Call& call) {
  Value* x = call.input(0);
  const auto mode = call.attribute<std::string>("mode", "constant");
  require(mode == "constant" || mode == "edge" || mode == "wrap" || mode == "reflect",
          "mode must be constant, edge, wrap or reflect");
  Shape all(x->rank());
  for (int axis = 0; axis < x->rank(); ++axis) all[axis] = axis;
  const Shape pads = call.elements(call.input(1), "pads"), axes = call.list("axes", 3).value_or(all);
  require(pads.size() == 2 * axes.size(), "it has {} pads for {} axes", pads.size(), axes.size());
  axis_flags(call, axes, x->rank());
  for (int axis = 0; axis < x->rank(); ++axis) {
    Dim before = 0, after = 0;
    for (size_t i = 0; i < axes.size(); ++i) {
      const Dim named = is_equal(axes[i], axis) + is_equal(axes[i], axis - x->rank());
      before = select(named, pads[i], before);
      after = select(named, pads[axes.size() + i], after);
    }
    if (before != 0 || after != 0) x = pad_axis(call, x, axis, before, after, mode);
  }
  return {x};
}

constexpr Lowering kLowerings[] = {
    {"Pad", pad, 4},
    {"Resize", resize, 4},
};

}  // namespace

std::span<const Lowering> resize_lowerings() { return kLowerings; }

}  // namespace serrate::graph::onnx
