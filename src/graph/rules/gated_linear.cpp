// activation(gate(x)) * up(x), the first half of a gated feed-forward block.
#include "graph/rules/parts.hpp"
#include "graph/rules/projections.hpp"
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {
namespace {

Pattern gated(const Node& layer, std::vector<Pattern> operands, const Node& activated) {
  return Pattern({.kind = PatternNode::Kind::kOperator,
                  .op = Op::kGatedLinear,
                  .operands = std::move(operands),
                  .attributes = layer.attributes})
      .with("activation", activated.integer("activation"));
}

}  // namespace

// From two projections.
Rule gated_linear() {
  const Pattern x = any();
  const Projection gate(x, true), up(x);
  const auto is_activated = [=](const Match& m) {
    return m.node(gate.layer).integer("activation") != SERRATE_ACTIVATION_NONE;
  };
  const Pattern fused = computed([=](const Match& m) {
    return gated(m.node(gate.layer), side_by_side(m, x, {gate, up}), m.node(gate.layer));
  });
  return Rule("gated_linear")
      .match(gate.layer * up.layer)
      .when(gate.layer, is_activated, "neither projection has an activation")
      .when(has_same_shape(gate.layer, up.layer), "the projections differ in width")
      .replace(fused);
}

// From one whose columns are split, in either order or alternately.
Rule split_gated_linear() {
  const Pattern x = any();
  const Projection both(x);
  const Pattern gate = op(Op::kSlice, {both.layer}), up = op(Op::kSlice, {both.layer});
  const Pattern activated = op(Op::kActivation, {gate});
  const auto takes_columns = [=](const Match& m) {
    const auto is_fixed = [&](const Node& slice) {
      return slices_only(slice, m[x]->rank() - 1) && slice.dims("starts").back().is_constant() &&
             slice.dims("steps").back().is_constant() && slice.output()->size(-1) * 2 == both.width(m);
    };
    return is_fixed(m.node(gate)) && is_fixed(m.node(up));
  };
  const Pattern fused = computed([=](const Match& m) {
    const auto start = [&](const Pattern& part) { return m.node(part).dims("starts").back(); };
    const auto step = [&](const Pattern& part) { return m.node(part).dims("steps").back(); };
    const Dim half = m[gate]->size(-1);
    const auto in_order = [&](const Pattern& parameter, int axis) {
      if (!m.has(parameter) || (start(gate) == 0 && start(up) == half && step(gate) == 1 && step(up) == 1)) {
        return parameter;
      }
      const auto part = [&](const Pattern& p) {
        return sliced(parameter, m[parameter]->shape(), axis, start(p), half, step(p));
      };
      return op(Op::kConcat, {part(gate), part(up)}).with("axis", Attribute(int64_t{axis}));
    };
    const Node& layer = m.node(both.layer);
    return gated(
        layer,
        {x, in_order(both.weight, layer.integer("transposed") != 0), in_order(both.bias, 0), in_order(both.scales, 0)},
        m.node(activated));
  });
  return Rule("split_gated_linear")
      .match(activated * up)
      .when(both.layer, takes_columns, "the two parts are not halves of the projection's columns")
      .replace(fused);
}

}  // namespace serrate::graph::rules
