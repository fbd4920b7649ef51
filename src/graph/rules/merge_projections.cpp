// Three linear layers on one input, as for queries, keys and values, become one whose columns they share.
#include "graph/rules/projections.hpp"
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

std::vector<Pattern> side_by_side(const Match& m, const Pattern& x, const std::vector<Projection>& parts) {
  const int64_t transposed = m.node(parts[0].layer).integer("transposed") != 0;
  std::vector<Pattern> weights, biases, scales;
  bool has_bias = false;
  for (const Projection& part : parts) {
    const bool alike = (m.node(part.layer).integer("transposed") != 0) == transposed;
    weights.push_back(alike ? part.weight : transpose(part.weight, {1, 0}));
    if (m.has(part.scales)) scales.push_back(part.scales);
    has_bias |= m.has(part.bias);
    const Pattern zeros = literal(Constant(m[x]->dtype(), {part.width(m).constant()}));
    biases.push_back(m.has(part.bias) ? cast(part.bias, m[x]->dtype()) : zeros);
  }
  const auto join = [](const std::vector<Pattern>& vectors) {
    return op(Op::kConcat, vectors).with("axis", Attribute(int64_t{0}));
  };
  return {x, op(Op::kConcat, weights).with("axis", transposed), has_bias ? join(biases) : Pattern(),
          scales.empty() ? Pattern() : join(scales)};
}

namespace {

Pattern columns(const Pattern& merged, const std::vector<Projection>& parts, size_t index) {
  return computed([=](const Match& m) {
    const Shape& shape = m[parts[index].layer]->shape();
    Shape starts(shape.size(), 0);
    for (size_t i = 0; i < index; ++i) starts.back() = starts.back() + parts[i].width(m);
    return op(Op::kSlice, {merged}).with("starts", starts).with("steps", Shape(shape.size(), 1)).with("shape", shape);
  });
}

}  // namespace

Rule merge_projections() {
  const Pattern x = any();
  const std::vector<Projection> parts{Projection(x), Projection(x), Projection(x)};
  const Pattern merged = computed([=](const Match& m) { return like(parts[0].layer, side_by_side(m, x, parts)); });
  return Rule("merge_projections")
      .match({parts[0].layer, parts[1].layer, parts[2].layer})
      .replace({columns(merged, parts, 0), columns(merged, parts, 1), columns(merged, parts, 2)});
}

}  // namespace serrate::graph::rules
