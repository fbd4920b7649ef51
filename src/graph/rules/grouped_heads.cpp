// Keys and values that are repeated for each query head of their group are read in place.
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {
namespace {

// [batch, kv_heads, 1, length, dim] expands to [batch, kv_heads, group, length, dim], whose two head axes merge.
struct Repeated {
  Pattern x = any(), copies = op(Op::kExpand, {x}), merged = reshape(copies), result = transpose(merged);

  Condition repeats_heads() const {
    return {copies, [*this](const Match& m) {
              if (m[copies]->rank() != 5) return false;
              const Shape& s = m[copies]->shape();
              return m[x]->shape() == Shape{s[0], s[1], 1, s[3], s[4]} &&
                     m[merged]->shape() == Shape{s[0], s[1] * s[2], s[3], s[4]} &&
                     m.node(result).integers("permutation") == Integers{0, 2, 1, 3};
            }};
  }

  Pattern once() const {
    const auto shape = [*this](const Match& m) {
      return Shape{m[x]->size(0), m[x]->size(1), m[x]->size(3), m[x]->size(4)};
    };
    return like(result, {reshape(x).with("shape", shape)});
  }
};

}  // namespace

Rule grouped_heads() {
  const Pattern q = any(), bias = or_absent(any()), relative = or_absent(any());
  const Repeated k, v;
  const Pattern attend = op(Op::kAttention, {q, k.result, v.result, bias, relative});
  const auto heads_agree = [=](const Match& m) { return m[k.x]->size(1) == m[v.x]->size(1); };
  return Rule("grouped_heads")
      .match(attend)
      .when(k.repeats_heads(), "a key head's copies are not neighbours")
      .when(v.repeats_heads(), "a value head's copies are not neighbours")
      .when(attend, heads_agree, "keys and values differ in their count of heads")
      .replace(like(attend, {q, k.once(), v.once(), bias, relative}))
      .allow_sharing();
}

}  // namespace serrate::graph::rules
