// Makes a fused attention's bias smaller, or an option of the kernel.
#include "graph/analysis/disentangled.hpp"
#include "graph/analysis/distance_table.hpp"
#include "graph/analysis/score_bias.hpp"
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {
namespace {

struct Biased {
  Pattern q = any(), k = any(), v = any(), bias = any(), relative = or_absent(any());
  Pattern attend = op(Op::kAttention, {q, k, v, bias, relative});

  Pattern with_bias(const Pattern& other) const { return like(attend, {q, k, v, other, relative}); }
};

}  // namespace

// A model that is exported without a mask may still compute one that hides nothing.
Rule drop_zero_bias() {
  const Biased a;
  const auto is_zero = [=](const Match& m) { return has_zero_bias(m.node(a.attend)); };
  return Rule("drop_zero_bias")
      .match(a.attend)
      .when(a.attend, is_zero, "the bias is not zero everywhere")
      .replace(a.with_bias({}))
      .priority(1)
      .quietly();
}

// A bias that hides each key after the query, and does nothing else, becomes the kernel's causal option.
Rule causal_mask() {
  const Biased a;
  const auto is_causal = [=](const Match& m) { return has_causal_bias(m.node(a.attend)); };
  return Rule("causal_mask")
      .match(a.attend)
      .when(a.attend, is_causal, "the bias is not just causal")
      .replace(a.with_bias({}).with("causal", int64_t{1}))
      .quietly();
}

// A bias with a row for each query, but which depends on the key's padding alone, shrinks to [batch, 1, 1, keys].
Rule key_mask() {
  const Biased a;
  const auto has_rows = [=](const Match& m) { return m[a.bias]->size(2) != 1; };
  const auto masks_keys = [=](const Match& m) { return find_key_mask(m.node(a.attend)).has_value(); };
  const Pattern one_row = computed([=](const Match& m) {
    const KeyMask found = *find_key_mask(m.node(a.attend));
    const Shape shape{found.mask->size(0), 1, 1, found.mask->size(1)};
    return where(reshape(cast(existing(found.mask), DType::kBool), shape), number(DType::kFloat32, 0),
                 number(DType::kFloat32, found.padding_bias));
  });
  return Rule("key_mask")
      .match(a.attend)
      .when(a.bias, has_rows, "the bias has one row already")
      .when(a.bias, masks_keys, "the bias depends on more than the key's padding")
      .replace(a.with_bias(one_row))
      .quietly();
}

// A term of the bias that depends on the head and on key - query alone, as in T5, MPNet and ALiBi, is computed once
// for each distance instead of once for each pair.
Rule relative_bias() {
  const Pattern q = any(), k = any(), v = any(), term = any(), rest = any();
  const Pattern keeps = any(), hides = any(), fill = scalar();
  const Pattern chosen = either({where(keeps, term, fill), where(hides, fill, term)});
  const Pattern attend = op(Op::kAttention, {q, k, v, either({term + rest, chosen, term})});
  const auto swallows_term = [=](const Match& m) { return m.number(fill) <= -kBeyondAnyScore; };
  const Pattern mask = computed([=](const Match& m) {
    if (!m.has(fill)) return rest;
    const Pattern zero = number(m[fill]->dtype(), 0);
    return m.has(keeps) ? where(keeps, zero, fill) : where(hides, fill, zero);
  });
  const auto table = [=](const Match& m) { return distance_table(m.node(attend), *m[term]); };
  const auto is_square = [=](const Match& m) { return m[q]->size(1) == m[k]->size(1); };
  const auto has_table = [=](const Match& m) { return table(m).get() != nullptr; };
  return Rule("relative_bias")
      .match(attend)
      .when(attend, is_square, "there are not as many queries as keys")
      .when(fill, swallows_term, "the mask's number is too small to swallow the term")
      .when(term, has_table, "the term depends on more than the distance")
      .replace(like(attend, {q, k, v, mask, computed(table)}))
      .allow_sharing()
      .priority(1)
      .quietly();
}

// DeBERTa's terms are computed once for each token and relative position, and the kernel looks them up.
Rule disentangled_bias() {
  const Biased a;
  const auto has_terms = [=](const Match& m) {
    return m.node(a.attend).integer("doubled_keys") == 0 && find_disentangled_bias(m.node(a.attend));
  };
  const Pattern fused = computed([=](const Match& m) {
    const DisentangledBias found = *find_disentangled_bias(m.node(a.attend));
    std::vector<Pattern> operands{a.q, a.k, a.v, found.bias, a.relative};
    operands.resize(operand::kPositionKeys);
    operands.insert(operands.end(), {found.position_keys, found.position_queries, found.position_indices});
    return like(a.attend, operands);
  });
  return Rule("disentangled_bias")
      .match(a.attend)
      .when(a.attend, has_terms, "the bias has no product of a token and a relative position")
      .replace(fused)
      .priority(1)
      .quietly();
}

}  // namespace serrate::graph::rules
