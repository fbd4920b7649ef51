// Attention over [batch * heads] sequences of one head, as torch.nn.MultiheadAttention has it, is attention over
// [batch] sequences of several. That holds for any way of splitting the count; the usual one lets padding be removed.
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

}  // namespace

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

}  // namespace serrate::graph::rules
