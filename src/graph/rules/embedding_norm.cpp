// norm(table_0[ids_0] + table_1[ids_1] + ...), for one to four tables. The sum is a second output.
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

Rule embedding_norm() {
  constexpr int kMostTables = 4;
  const Pattern scale = or_absent(constant()), bias = or_absent(constant());
  std::vector<Pattern> operands{scale, bias}, lookups;
  Pattern sum;
  for (int i = 0; i < kMostTables; ++i) {
    const Pattern ids = any(), table = constant();
    operands.insert(operands.end(), {ids, table});
    lookups.push_back(op(Op::kGather, {table, ids}));
    sum = i == 0 ? lookups[0] : either({sum + lookups[i], sum});
  }
  const Pattern norm = op(Op::kNorm, {sum, scale, bias});
  const Pattern fused = computed([=](const Match& m) {
    std::vector<Pattern> present{scale, bias};
    for (size_t i = present.size(); i < operands.size(); ++i) {
      if (m.has(operands[i])) present.push_back(operands[i]);
    }
    const Node& node = m.node(norm);
    return op(Op::kEmbeddingNorm, present).with("kind", node.integer("kind")).with("epsilon", node.number("epsilon"));
  });

  Rule rule("embedding_norm");
  for (const Pattern& lookup : lookups) {
    const auto takes_rows = [=](const Match& m) {
      return m.node(lookup).integer("axis") == 0 && m.node(lookup).operands[0]->rank() == 2;
    };
    const auto is_full_width = [=](const Match& m) { return m[lookup]->size(-1) == m[norm]->size(-1); };
    rule.when(lookup, takes_rows, "the look-up does not take rows of a matrix")
        .when(lookup, is_full_width, "the tables differ in width");
  }
  return rule.match({norm, sum}).replace({fused, fused.output(1)});
}

}  // namespace serrate::graph::rules
