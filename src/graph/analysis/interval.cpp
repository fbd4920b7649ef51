#include "graph/analysis/interval.hpp"

#include <algorithm>
#include <cmath>

namespace serrate::graph {
namespace {

// Up to here a float32 holds every whole number.
constexpr double kMostExact = 1 << 24;

Interval truth(bool always, bool never) {
  return always ? Interval::of(1.0) : never ? Interval::of(0.0) : Interval{0, 1};
}

Interval spanning(std::initializer_list<double> ends) {
  if (std::any_of(ends.begin(), ends.end(), [](double end) { return std::isnan(end); })) return {};
  return {std::min(ends), std::max(ends)};
}

Interval difference(const Interval& a, const Interval& b) {
  if (a.exact && b.exact) return Interval::of(*a.exact - *b.exact);
  return spanning({a.least - b.most, a.most - b.least});
}

Interval product(const Interval& a, const Interval& b) {
  if (a.exact && b.exact) return Interval::of(*a.exact * *b.exact);
  // An infinite end stands for "no bound" unless it is the only value, and then 0 times it is NaN.
  const bool gives_nan = (a.is_single() && std::isinf(a.least)) || (b.is_single() && std::isinf(b.least));
  const auto times = [=](double x, double y) { return (x == 0 || y == 0) && !gives_nan ? 0 : x * y; };
  return spanning({times(a.least, b.least), times(a.least, b.most), times(a.most, b.least), times(a.most, b.most)});
}

Interval compare(Op op, const Interval& a, const Interval& b) {
  const bool by_difference = a.exact && b.exact;
  const Interval x = by_difference ? difference(a, b) : a, y = by_difference ? Interval::of(0.0) : b;
  if (op == Op::kLess) return truth(x.most < y.least, x.least >= y.most);
  if (op == Op::kLessOrEqual) return truth(x.most <= y.least, x.least > y.most);
  return truth(x.is_single() && y.is(x.least), x.most < y.least || x.least > y.most);
}

Interval unrounded(Op op, const Interval& a, const Interval& b) {
  switch (op) {
    case Op::kCast:
      return a;
    case Op::kNegate:
      return difference(Interval::of(0.0), a);
    case Op::kAbs:
      if (a.least >= 0) return a;
      return a.most <= 0 ? difference(Interval::of(0.0), a) : Interval{0, std::max(-a.least, a.most)};
    case Op::kLog:
      return spanning({std::log(a.least), std::log(a.most)});
    case Op::kTanh:
      return {-1, 1};
    case Op::kActivation:
      return a.is(0) ? a : Interval{};
    case Op::kAdd:
      return a.exact && b.exact ? Interval::of(*a.exact + *b.exact) : spanning({a.least + b.least, a.most + b.most});
    case Op::kSubtract:
      return difference(a, b);
    case Op::kMultiply:
      return product(a, b);
    case Op::kDivide:
      if (a.is(0) && (b.least > 0 || b.most < 0)) return a;
      return b.is_single() && b.least != 0 ? spanning({a.least / b.least, a.most / b.least}) : Interval{};
    case Op::kMin:
    case Op::kAnd:
      return {std::min(a.least, b.least), std::min(a.most, b.most)};
    case Op::kMax:
    case Op::kOr:
      return {std::max(a.least, b.least), std::max(a.most, b.most)};
    case Op::kNot:
      return difference(Interval::of(1.0), a);
    case Op::kEqual:
    case Op::kLess:
    case Op::kLessOrEqual:
      return compare(op, a, b);
    default:
      return {};
  }
}

// Rounding keeps order, so it is enough to round the ends. Sizes and indices are taken to fit 32-bit types.
Interval rounded(const Interval& x, DType dtype) {
  if (x.exact && !x.exact->is_constant() && size_of(dtype) >= 4) return x;
  Interval ends;
  if (is_float(dtype)) {
    ends = {Constant::scalar(dtype, x.least).number(0), Constant::scalar(dtype, x.most).number(0)};
  } else {
    const double most = dtype == DType::kUInt8 ? UINT8_MAX : size_of(dtype) == 1 ? INT8_MAX : kMostExact;
    if (x.least < (size_of(dtype) == 1 ? most - UINT8_MAX : -most) || x.most > most) return {};
    ends = {std::trunc(x.least), std::trunc(x.most)};
  }
  return ends.is_single() ? Interval::of(ends.least) : ends;
}

}  // namespace

Interval Interval::of(double value) {
  if (std::isnan(value)) return {};
  if (std::abs(value) > kMostExact || value != std::trunc(value)) return {value, value};
  return {value, value, Dim(static_cast<int64_t>(value))};
}

Interval Interval::of(const Dim& value) {
  return {static_cast<double>(value.least()), static_cast<double>(value.most()), value};
}

Interval hull(const Interval& a, const Interval& b) {
  return {std::min(a.least, b.least), std::max(a.most, b.most), a.exact == b.exact ? a.exact : std::nullopt};
}

Interval apply(Op op, DType dtype, std::span<const Interval> operands) {
  const Interval& a = operands.front();
  if (op == Op::kWhere) return a.is(1) ? operands[1] : a.is(0) ? operands[2] : hull(operands[1], operands[2]);
  const Interval result = unrounded(op, a, operands.back());
  if (dtype == DType::kBool) return truth(result.least > 0 || result.most < 0, result.is(0));
  const bool chooses = (op == Op::kMin || op == Op::kMax) && !is_float(dtype) && !result.is_single();
  return chooses ? result : rounded(result, dtype);
}

}  // namespace serrate::graph
