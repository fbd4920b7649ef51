// A reshape between two transpositions that only merges axes can go after both, which then become one.
#include "graph/rules/parts.hpp"
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

Rule flatten_last() {
  const Pattern x = any(), first = transpose(x), flat = reshape(first), y = transpose(flat);
  const auto parts = [=](const Match& m) { return parts_of_axes(m[flat]->shape(), m[first]->shape()); };
  const auto only_merges = [=](const Match& m) { return !parts(m).empty(); };
  const auto composed = [=](const Match& m) {
    const std::vector<Integers> merged = parts(m);
    Integers permutation;
    for (const int64_t axis : m.node(y).integers("permutation")) {
      for (const int64_t part : merged[axis]) permutation.push_back(m.node(first).integers("permutation")[part]);
    }
    return permutation;
  };
  return Rule("flatten_last")
      .match(y)
      .when(flat, only_merges, "the reshape splits axes")
      .replace(shaped_like(transpose(x).with("permutation", composed), y))
      .quietly();
}

}  // namespace serrate::graph::rules
