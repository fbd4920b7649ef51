// Linear layers, with their bias and activation.
#include "serrate/linear.h"

#include "graph/analysis/magnitude.hpp"
#include "graph/analysis/score_bias.hpp"
#include "graph/rules/parts.hpp"
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

// A product with a constant matrix, as it is stored or transposed.
Rule linear() {
  const Pattern x = any(), weight = constant(), swapped = transpose(weight), product = matmul(x, maybe(swapped));
  const auto is_matrix = [=](const Match& m) { return m[weight]->rank() == 2 && m[weight]->constant->elements() > 0; };
  const auto is_in_by_out = [=](const Match& m) {
    return int64_t{!m.has(swapped) || m.node(swapped).integers("permutation").front() == 0};
  };
  return Rule("linear")
      .match(product)
      .when(weight, is_matrix, "the weight is not one matrix with some elements")
      .when(is_floating(product), "it multiplies integers")
      .when(has_kernel_type(product), "there is no kernel for float64")
      .replace(op(Op::kLinear, {x, weight}).with("transposed", is_in_by_out))
      .allow_sharing()
      .priority(2);
}

// x * weight + bias.
Rule linear_bias() {
  const Pattern x = any(), weight = any(), bias = constant(), scales = or_absent(any());
  const Pattern layer = op(Op::kLinear, {x, weight, {}, scales}).with("activation", int64_t{SERRATE_ACTIVATION_NONE});
  // A layer's result may be rounded to a type that cannot hold a mask's number.
  const auto is_no_mask = [=](const Match& m) { return bound_each(*m[bias]) < kLeastMaskGap; };
  return Rule("linear_bias")
      .match(layer + bias)
      .when(is_row_of(bias, layer), "the bias is not one number for each column")
      .when(bias, is_no_mask, "the bias is as large as a mask")
      .replace(like(layer, {x, weight, as_row(bias), scales}))
      .priority(1);
}

// A linear layer takes any leading axes, so the reshape that follows ONNX's two-dimensional Gemm can go before it,
// where it cancels the one that flattened the rows.
Rule unflatten_linear() {
  const Pattern x = any(), weight = any(), bias = or_absent(any()), scales = or_absent(any());
  const Pattern layer = op(Op::kLinear, {x, weight, bias, scales}), y = reshape(layer);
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
      .replace(like(layer, {reshape(x).with("shape", rows_of_y), weight, bias, scales}))
      .quietly();
}

// activation(x * weight + bias).
Rule linear_activation() {
  const Pattern x = any(), weight = any(), bias = or_absent(any()), scales = or_absent(any());
  const Pattern layer = op(Op::kLinear, {x, weight, bias, scales}).with("activation", int64_t{SERRATE_ACTIVATION_NONE});
  const Pattern y = op(Op::kActivation, {layer});
  const auto kind = [=](const Match& m) { return m.node(y).integer("activation"); };
  return Rule("linear_activation").match(y).replace(like(layer, {x, weight, bias, scales}).with("activation", kind));
}

}  // namespace serrate::graph::rules
