// A term of the bias that depends on the head and on key - query alone, as in T5, MPNet and ALiBi, is computed once
// for each distance instead of once for each pair.
#include "graph/analysis/distance_table.hpp"
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

Rule relative_bias() {
  const Pattern q = any(), k = any(), v = any(), term = any(), rest = any();
  const Pattern attend = op(Op::kAttention, {q, k, v, maybe(term + rest)});
  const auto table = [=](const Match& m) { return distance_table(m.node(attend), *m[term]); };
  const auto is_square = [=](const Match& m) { return m[q]->size(1) == m[k]->size(1); };
  const auto has_table = [=](const Match& m) { return table(m).get() != nullptr; };
  return Rule("relative_bias")
      .match(attend)
      .when(attend, is_square, "there are not as many queries as keys")
      .when(term, has_table, "the term depends on more than the distance")
      .replace(like(attend, {q, k, v, rest, computed(table)}))
      .allow_sharing()
      .priority(1)
      .quietly();
}

}  // namespace serrate::graph::rules
