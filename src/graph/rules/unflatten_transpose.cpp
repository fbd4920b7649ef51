// Transposing a stack of matrices does not depend on how the stack's axes are merged. PyTorch's newer exporter
// transposes keys as [batch * heads, length, dim].
#include <numeric>

#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

Rule unflatten_transpose() {
  const Pattern x = any(), flat = reshape(x), swapped = transpose(flat);
  const auto swap_last_two = [](int rank) {
    Integers permutation(rank);
    std::iota(permutation.begin(), permutation.end(), 0);
    std::swap(permutation[rank - 2], permutation[rank - 1]);
    return permutation;
  };
  const auto keeps_matrices = [=](const Match& m) {
    return m[x]->rank() >= 2 && m[flat]->rank() >= 2 && m[x]->size(-1) == m[flat]->size(-1) &&
           m[x]->size(-2) == m[flat]->size(-2);
  };
  const auto swaps_last_two = [=](const Match& m) {
    return m.node(swapped).integers("permutation") == swap_last_two(m[flat]->rank());
  };
  const Pattern direct = transpose(x).with("permutation", [=](const Match& m) { return swap_last_two(m[x]->rank()); });
  return Rule("unflatten_transpose")
      .match(swapped)
      .when(flat, keeps_matrices, "the reshape changes the last two axes")
      .when(swapped, swaps_last_two, "other axes than the last two move")
      .replace(shaped_like(direct, swapped))
      .allow_sharing()
      .quietly();
}

}  // namespace serrate::graph::rules
