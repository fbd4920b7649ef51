// A product with a constant matrix, as it is stored or transposed.
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

Rule linear() {
  const Pattern x = any(), weight = constant(), swapped = transpose(weight), product = matmul(x, maybe(swapped));
  const auto is_matrix = [=](const Match& m) { return m[weight]->rank() == 2 && m[weight]->constant->elements() > 0; };
  const auto is_in_by_out = [=](const Match& m) {
    return int64_t{!m.has(swapped) || m.node(swapped).integers("permutation").front() == 0};
  };
  return Rule("linear")
      .match(product)
      .when(weight, is_matrix, "the weight is not one matrix with some elements")
      .when(has_kernel_type(product), "there is no kernel for float64")
      .replace(op(Op::kLinear, {x, weight}).with("transposed", is_in_by_out))
      .allow_sharing()
      .priority(2);
}

}  // namespace serrate::graph::rules
