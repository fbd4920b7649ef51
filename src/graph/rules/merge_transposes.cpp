// Two transpositions in a row are one.
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

Rule merge_transposes() {
  const Pattern x = any(), first = transpose(x), second = transpose(first);
  const auto composed = [=](const Match& m) {
    Integers permutation = m.node(second).integers("permutation");
    for (int64_t& axis : permutation) axis = m.node(first).integers("permutation")[axis];
    return permutation;
  };
  return Rule("merge_transposes")
      .match(second)
      .replace(transpose(x).with("permutation", composed))
      .allow_sharing()
      .quietly();
}

}  // namespace serrate::graph::rules
