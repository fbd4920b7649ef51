// A linear layer takes any leading axes, so the reshape that follows ONNX's two-dimensional Gemm can go before it,
// where it cancels the one that flattened the rows.
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

Rule unflatten_linear() {
  const Pattern x = any(), weight = any(), bias = or_absent(any());
  const Pattern layer = op(Op::kLinear, {x, weight, bias}), y = reshape(layer);
  const auto splits_rows = [=](const Match& m) {
    return m[layer]->rank() == 2 && m[y]->rank() > 2 && m[y]->size(-1) == m[layer]->size(-1);
  };
  const auto rows_of_y = [=](const Match& m) {
    Shape shape = m[y]->shape();
    shape.back() = m[x]->size(-1);
    return shape;
  };
  return Rule("unflatten_linear")
      .match(y)
      .when(y, splits_rows, "the reshape does not just split the rows")
      .replace(like(layer, {reshape(x).with("shape", rows_of_y), weight, bias}))
      .quietly();
}

}  // namespace serrate::graph::rules
