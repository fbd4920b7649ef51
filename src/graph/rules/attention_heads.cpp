// Undoes the ways in which exporters lay out a fused attention's heads.
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {
namespace {

// The largest constant factor of a symbolic size, or 1.
int64_t stacked_heads(const Dim& sequences) {
  constexpr int64_t kMostStacked = 256;
  for (int64_t heads = kMostStacked; heads > 1 && !sequences.is_constant(); --heads) {
    if (sequences / heads * heads == sequences) return heads;
  }
  return 1;
}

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

// Attention over [batch * heads] sequences of one head, as torch.nn.MultiheadAttention has it, is attention over
// [batch] sequences of several. That holds for any way of splitting the count; the usual one lets padding be removed.
Rule unstack_heads() {
  const Pattern q = any(), k = any(), v = any(), bias = or_absent(any());
  const Pattern attend = op(Op::kAttention, {q, k, v, bias});
  const auto is_stacked = [=](const Match& m) { return m[q]->size(2) == 1 && stacked_heads(m[q]->size(0)) > 1; };
  const auto has_four_axes = [=](const Match& m) { return m[bias]->rank() == 4; };
  const Pattern unstacked = computed([=](const Match& m) {
    const Dim heads = stacked_heads(m[q]->size(0)), batch = m[q]->size(0) / heads;
    const auto split = [&](const Pattern& x) {
      return transpose(reshape(x, {batch, heads, m[x]->size(1), m[x]->size(3)}), {0, 2, 1, 3});
    };
    const bool is_shared = !m.has(bias) || m[bias]->size(0) == 1;
    const Pattern split_bias = is_shared ? bias : reshape(bias, {batch, heads, m[bias]->size(2), m[bias]->size(3)});
    return shaped_like(transpose(like(attend, {split(q), split(k), split(v), split_bias}), {0, 2, 1, 3}), attend);
  });
  return Rule("unstack_heads")
      .match(attend)
      .when(attend, is_stacked, "the heads are not stacked with the batch")
      .when(bias, has_four_axes, "the bias does not have four axes")
      .replace(unstacked)
      .priority(2)
      .quietly();
}

// Keys and values that are repeated for each query head of their group are read in place.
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
