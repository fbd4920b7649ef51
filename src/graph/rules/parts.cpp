#include "graph/rules/parts.hpp"

namespace serrate::graph::rules {

Scaled::Scaled(const Pattern& x)
    : multiplier(scalar()),
      divisor(scalar()),
      always(either({x * multiplier, x / divisor})),
      optional(either({always, x})) {}

double Scaled::factor(const Match& match) const { return match.number(multiplier, 1) / match.number(divisor, 1); }

UnitRms::UnitRms(const Pattern& x)
    : two(scalar()),
      one(scalar()),
      minus_half(scalar()),
      epsilon(scalar()),
      mean_square(op(Op::kReduceMean, {either({power(x, two), x * x})})) {
  const Pattern shifted = mean_square + epsilon;
  const Pattern root = op(Op::kSqrt, {shifted});
  result = either({x / root, x * (one / root), x * power(shifted, minus_half)});
}

Rule UnitRms::rule(const char* name, const Pattern& input) const {
  const auto has_columns = [=](const Match& m) { return m[input]->size(-1).least() > 0; };
  const auto is_usable = [shift = epsilon](const Match& m) { return m.number(shift) >= 0 && m.number(shift) < 1e30; };
  return Rule(name)
      .match(result)
      .when(is_floating(input), "the rows are not floats")
      .when(reduces_last_axis(mean_square), "the mean square is not over the last axis alone")
      .when(input, has_columns, "a row may be empty")
      .when(is_exactly(two, 2), "the power is not 2")
      .when(is_exactly(one, 1), "the root is not inverted")
      .when(is_exactly(minus_half, -0.5), "the power is not -0.5")
      .when(epsilon, is_usable, "epsilon is negative or not finite");
}

Pattern UnitRms::norm(const Pattern& input, int64_t kind) const {
  const auto value = [shift = epsilon](const Match& m) { return m.number(shift); };
  return op(Op::kNorm, {input}).with("kind", kind).with("epsilon", value);
}

Pattern half_product(const Pattern& x, const Pattern& gate, const Pattern& half) {
  return either({(x * gate) * half, (x * half) * gate, x * (gate * half)});
}

Pattern activation(const Pattern& x, int64_t kind) { return op(Op::kActivation, {x}).with("activation", kind); }

Pattern as_row(const Pattern& parameter) {
  return reshape(parameter).with("shape", [=](const Match& m) { return Shape{m[parameter]->size(-1)}; });
}

std::vector<Integers> parts_of_axes(const Shape& whole, const Shape& split) {
  std::vector<Integers> parts(whole.size());
  int64_t next = 0;
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    Dim size = 1;
    while (next < std::ssize(split) && (size != whole[axis] || split[next] == 1)) {
      size = size * split[next];
      parts[axis].push_back(next++);
    }
    if (size != whole[axis]) return {};
  }
  return next == std::ssize(split) ? parts : std::vector<Integers>();
}

}  // namespace serrate::graph::rules
