// softmax(scale * q * k + bias) * v, where k is [..., dim, keys].
//
// The result transposes q, k and v from the layout that the products themselves fix. Those transpositions cancel the
// model's own if these are the usual ones, and remain if not, so no permutation is taken on trust.
#include <cfloat>
#include <cmath>

#include "graph/analysis/elements.hpp"
#include "graph/analysis/magnitude.hpp"
#include "graph/analysis/score_bias.hpp"
#include "graph/rules/parts.hpp"
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {
namespace {

constexpr double kLowestFloat16 = -65504, kNearLowestFloat = -3e38;

// Scores that are overwritten where a mask says so, or the scores alone.
struct Masked {
  explicit Masked(const Pattern& x) : optional(either({where(keeps, x, fill), where(hides, fill, x), x})) {}
  Condition fill_hides() const {
    return {fill, [*this](const Match& m) { return m.number(fill) <= -kLeastMaskGap; }};
  }

  Pattern keeps = any(), hides = any(), fill = scalar(), optional;
};

struct Attention {
  Pattern q = any(), k = any(), v = any();
  Scaled scaled_q{q}, scaled_k{k};
  Pattern product = matmul(scaled_q.optional, scaled_k.optional);
  Pattern widened_product = cast(product);
  Scaled scaled{maybe(widened_product)}, rescaled{scaled.optional};

  Pattern cap = scalar();
  Pattern capped = either({op(Op::kTanh, {rescaled.optional}) * cap, rescaled.optional});

  Pattern first = any(), second = any(), third = any();
  Masked masked{maybe(capped + first)}, masked_again{masked.optional};
  // Some models raise the sum of two masks, which overflows, back to the lowest number.
  Pattern floor = scalar();
  Pattern scores = maybe(op(Op::kMax, {maybe(maybe(masked_again.optional + second) + third), floor}));

  Pattern widened = cast(scores);
  Pattern softmax = op(Op::kSoftmax, {maybe(widened)});
  // Rows that see no key become zeros, as they do in the kernel.
  Pattern zero = scalar();
  Pattern guarded = either({where(op(Op::kIsNan, {softmax}), zero, softmax), softmax});
  Pattern widened_values = cast(v);
  Pattern result = matmul(maybe(cast(guarded)), either({v, widened_values}));

  double scale(const Match& m) const {
    return scaled_q.factor(m) * scaled_k.factor(m) * scaled.factor(m) * rescaled.factor(m) * m.number(cap, 1);
  }

  // A value that broadcasts against the scores, as [batch, heads, rows, columns]. Scores of rank 3 have one head.
  Shape four_axes(const Match& m, const Pattern& x) const {
    Shape shape = m[x]->shape();
    shape.insert(shape.begin(), std::max(m[product]->rank(), 3) - shape.size(), 1);
    if (shape.size() == 3) shape.insert(shape.begin() + 1, 1);
    return shape;
  }

  Pattern lifted(const Match& m, const Pattern& x) const { return reshape(x, four_axes(m, x)); }

  Pattern floored(const Match& m, const Pattern& x) const {
    return x.get() && m.has(floor) ? op(Op::kMax, {x, number(DType::kFloat32, m.number(floor))}) : x;
  }

  Pattern plus(const Match& m, const Pattern& sum, const Pattern& term) const {
    if (!m.has(term)) return sum;
    const Pattern added = cast(lifted(m, term), DType::kFloat32);
    return sum.get() ? sum + added : added;
  }

  Pattern overwritten(const Match& m, const Masked& mask, const Pattern& shown, const Pattern& hidden) const {
    return m.has(mask.keeps) ? where(lifted(m, mask.keeps), shown, hidden)
                             : where(lifted(m, mask.hides), hidden, shown);
  }

  Pattern bias(const Match& m) const {
    Pattern sum = plus(m, {}, first);
    for (const Masked& mask : {masked, masked_again}) {
      if (!m.has(mask.fill)) continue;
      // Adding a huge number erases a score as overwriting does.
      sum = overwritten(m, mask, sum.get() ? sum : number(DType::kFloat32, 0),
                        number(DType::kFloat32, std::min<double>(m.number(mask.fill), -FLT_MAX)));
    }
    return floored(m, plus(m, plus(m, sum, second), third));
  }

  // Whether a score that is overwritten is proved to be far below any that is not.
  bool fills_hide(const Match& m) const {
    const double fill = std::max(m.number(masked.fill, -kInfinity), m.number(masked_again.fill, -kInfinity));
    return outweighs_scores(-fill, [&] {
      const int last = m[q]->rank() - 1;
      double bound = m.has(cap) ? m.number(cap) : std::abs(scale(m)) * bound_dot(*m[q], last, *m[k], m[k]->rank() - 2);
      for (const Pattern& term : {first, second, third}) {
        if (!m.has(term)) continue;
        Elements elements;
        Index index;
        for (int axis = 0; axis < m[term]->rank(); ++axis) index.push_back(elements.variable());
        const Interval range = elements.bound(broadcast_from(m[term], index));
        bound += std::max(-range.least, range.most);
      }
      return bound;
    });
  }

  // Otherwise each key stands twice: as it is, for the queries that it keeps its score with, and as zeros, whose score
  // is the bias alone, for the others.
  Pattern doubled_bias(const Match& m) const {
    const Pattern never = number(DType::kFloat32, -kInfinity);
    const Pattern zeros = op(Op::kExpand, {number(DType::kFloat32, 0)}).with("shape", Shape{m[product]->size(-1)});
    Pattern sum = plus(m, zeros, first), is_kept = number(DType::kBool, 1);
    for (const Masked& mask : {masked, masked_again}) {
      if (!m.has(mask.fill)) continue;
      sum = overwritten(m, mask, sum, number(DType::kFloat32, m.number(mask.fill)));
      is_kept = overwritten(m, mask, is_kept, number(DType::kBool, 0));
    }
    sum = floored(m, plus(m, plus(m, sum, second), third));
    return op(Op::kConcat, {where(is_kept, sum, never), where(is_kept, never, sum)}).with("axis", int64_t{3});
  }

  Pattern fused(const Match& m, bool trusts_masks) const {
    const bool doubles = !trusts_masks && !fills_hide(m);
    Pattern keys = transpose(lifted(m, k), {0, 3, 1, 2}), values = transpose(lifted(m, v), {0, 2, 1, 3});
    if (doubles) {
      const Shape sizes = four_axes(m, k), shape{sizes[0], sizes[3], sizes[1], sizes[2]};
      const Pattern zeros = op(Op::kExpand, {number(m[k]->dtype(), 0)}).with("shape", shape);
      keys = op(Op::kConcat, {keys, zeros}).with("axis", int64_t{1});
      values = op(Op::kConcat, {values, values}).with("axis", int64_t{1});
    }
    const Pattern queries = transpose(lifted(m, q), {0, 2, 1, 3});
    const Pattern node = op(Op::kAttention, {queries, keys, values, doubles ? doubled_bias(m) : bias(m)})
                             .with("scale", scale(m))
                             .with("softcap", m.number(cap, 0));
    const Pattern heads_first = transpose(doubles ? node.with("doubled_keys", int64_t{1}) : node, {0, 2, 1, 3});
    return shaped_like(cast(heads_first, m[result]->dtype()), result);
  }
};

bool fits_kernel(const Dim& size) {
  return size.is_constant() && size.constant() >= 1 && size.constant() <= kMaxFusedHeadSize;
}

Condition keeps_precision(const Pattern& wide) {
  return {wide, [=](const Match& m) { return is_float(m[wide]->dtype()) && size_of(m[wide]->dtype()) >= 4; }};
}

}  // namespace

Rule attention(bool trusts_masks) {
  const auto a = std::make_shared<const Attention>();
  const auto is_over_keys = [=](const Match& m) {
    return m.node(a->softmax).integer("axis") == m[a->softmax]->rank() - 1;
  };
  const auto ranks_fit = [=](const Match& m) {
    return m[a->product]->rank() <= 4 && m[a->v]->rank() <= m[a->product]->rank();
  };
  const auto types_agree = [=](const Match& m) {
    return m[a->v]->dtype() == m[a->q]->dtype() && m[a->result]->dtype() != DType::kFloat64;
  };
  const auto batches_agree = [=](const Match& m) {
    const Dim batch = a->four_axes(m, a->q)[0];
    return a->four_axes(m, a->k)[0] == batch && a->four_axes(m, a->v)[0] == batch;
  };
  const auto heads_agree = [=](const Match& m) {
    const Dim heads = a->four_axes(m, a->q)[1], key_heads = a->four_axes(m, a->k)[1];
    return key_heads == a->four_axes(m, a->v)[1] && (key_heads == heads || key_heads == 1);
  };
  const auto sizes_fit = [=](const Match& m) {
    return fits_kernel(m[a->q]->size(-1)) && fits_kernel(m[a->v]->size(-1));
  };
  const auto scale_is_finite = [=](const Match& m) { return std::abs(a->scale(m)) <= FLT_MAX; };
  const auto cap_is_positive = [=](const Match& m) { return m.number(a->cap) > 0; };
  const auto floor_is_lowest = [=](const Match& m) {
    return m.number(a->floor) <= (m[a->floor]->dtype() == DType::kFloat16 ? kLowestFloat16 : kNearLowestFloat);
  };
  return Rule("attention")
      .match(a->result)
      .anchor(a->softmax)
      .when(a->softmax, is_over_keys, "the softmax is not over the keys, which are the last axis")
      .when(a->product, ranks_fit, "the products have more than four axes, or the values more than the scores")
      .when(has_same_shape(a->scores, a->product), "the mask or bias broadcasts the scores to a larger shape")
      .when(has_same_shape(a->guarded, a->product), "the guard against NaN adds axes")
      .when(has_kernel_type(a->product), "there is no kernel for float64")
      .when(keeps_precision(a->widened_product), "a cast rounds the scores")
      .when(keeps_precision(a->widened), "a cast rounds the scores")
      .when(keeps_precision(a->widened_values), "a cast rounds the values")
      .when(a->result, types_agree, "the values and the queries differ in type")
      .when(a->product, batches_agree, "the queries, keys and values differ in batch size")
      .when(a->product, heads_agree, "the heads of the queries, keys and values do not pair up")
      .when(a->product, sizes_fit, "the head size is not a constant from 1 to 256")
      .when(a->product, scale_is_finite, "the scale is not finite")
      .when(a->cap, cap_is_positive, "the soft cap is not positive")
      .when(a->masked.fill_hides(), "masked scores get a number that is not low enough to hide them")
      .when(a->masked_again.fill_hides(), "masked scores get a number that is not low enough to hide them")
      .when(a->floor, floor_is_lowest, "the scores are clamped above their type's lowest number")
      .when(is_exactly(a->zero, 0), "NaN weights are not replaced by zero")
      .replace(computed([=](const Match& m) { return a->fused(m, trusts_masks); }))
      .priority(2);
}

}  // namespace serrate::graph::rules
