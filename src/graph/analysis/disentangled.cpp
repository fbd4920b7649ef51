// One symbolic element of the bias is followed back through sums, factors and masks to a look-up in a product. The
// product's left element must be the query's or the key's own, and its right one must not depend on the sequence.
#include "graph/analysis/disentangled.hpp"

#include <cfloat>

#include "core/error.hpp"
#include "graph/analysis/distance_table.hpp"
#include "graph/analysis/elements.hpp"
#include "graph/operators/attention.hpp"

namespace serrate::graph {
namespace {

constexpr int kMostTerms = 32;

class Finder {
 public:
  explicit Finder(const Node& attention) : node_(attention), q_(*attention.operands[operand::kQuery]) {
    for (const auto& [index, axis] : {std::pair{batch_, 0}, {query_, 1}, {key_, 1}, {head_, 2}, {channel_, 3}}) {
      elements_.declare(index, q_.size(axis));
    }
    elements_.declare(head_ * q_.size(3) + channel_, q_.size(2) * q_.size(3));
    elements_.declare(batch_ * q_.size(2) + head_, q_.size(0) * q_.size(2));
  }

  std::optional<DisentangledBias> find() {
    const Pattern rest = without_terms(*node_.operands[operand::kAttentionBias]);
    if (!terms_[0] && !terms_[1]) return std::nullopt;
    const Term none{{}, terms_[0] ? terms_[0]->indices : terms_[1]->indices};
    const Term by_query = terms_[0].value_or(none), by_key = terms_[1].value_or(none);
    const Pattern indices = op(Op::kConcat, {by_query.indices, by_key.indices}).with("axis", Attribute(int64_t{0}));
    return DisentangledBias{by_query.table, by_key.table, indices, rest};
  }

 private:
  struct Term {
    Pattern table, indices;
  };

  // The bias with zero for the terms, or absent if nothing is left.
  Pattern without_terms(Value& bias) {
    const Node* node = bias.producer;
    if (!node || ++steps_ > kMostTerms) return existing(&bias);
    if (node->op == Op::kWhere) {
      // The kernel adds the terms to the fill too, which must swallow them.
      const auto swallows = [&](int i) { return scalar_of(*node->operands[i]).value_or(0) <= -FLT_MAX; };
      if (!swallows(1) && !swallows(2)) return existing(&bias);
      const int shown = swallows(1) ? 2 : 1;
      const Pattern rest = without_terms(*node->operands[shown]);
      std::vector<Pattern> operands{existing(node->operands[0]), existing(node->operands[1]),
                                    existing(node->operands[2])};
      operands[shown] = rest.get() ? rest : number(bias.dtype(), 0);
      return op(Op::kWhere, operands);
    }
    const auto before = terms_;
    if (take_terms(broadcast_from(&bias, {batch_, head_, query_, key_}), 1)) return {};
    terms_ = before;
    if (node->op != Op::kAdd) return existing(&bias);
    const Pattern a = without_terms(*node->operands[0]), b = without_terms(*node->operands[1]);
    return !a.get() ? b : !b.get() ? a : a + b;
  }

  // Whether the element is a sum of such terms and nothing else.
  bool take_terms(const Element& given, double factor) {
    const Element element = elements_.origin(given, Op::kGatherElements);
    const Node* node = element.value->producer;
    if (scalar_of(*element.value) == 0) return true;
    if (!node || !is_float(element.value->dtype()) || ++steps_ > kMostTerms) return false;
    const auto take = [&](int i, double by) {
      return take_terms(broadcast_from(node->operands[i], element.index), factor * by);
    };
    if (node->op == Op::kGatherElements) return take_term(*node, element.index, factor);
    if (node->op == Op::kCast) return take(0, 1);
    if (node->op == Op::kAdd) return take(0, 1) && take(1, 1);
    if (node->op != Op::kMultiply && node->op != Op::kDivide) return false;
    const std::optional<double> left = scalar_of(*node->operands[0]), right = scalar_of(*node->operands[1]);
    if (right) return take(0, node->op == Op::kDivide ? 1 / *right : *right);
    return left && node->op == Op::kMultiply && take(1, *left);
  }

  bool take_term(const Node& gather, const Index& index, double factor) {
    const Dim &rows = gather.operands[0]->size(static_cast<int>(gather.integer("axis"))), row = elements_.variable();
    const Element chosen{gather.operands[1], index};
    const Interval range = elements_.bound(chosen);
    if (!rows.is_constant() || range.least < 0 || range.most >= static_cast<double>(rows.constant())) return false;
    elements_.declare(row, rows);
    // A table that is repeated for each sequence is flat on the way.
    elements_.declare((head_ * rows + row) * q_.size(3) + channel_, q_.size(2) * rows * q_.size(3));
    Index at = index;
    at[gather.integer("axis")] = row;
    const Element sum = elements_.origin({gather.operands[0], at});
    const Node* product = sum.value->producer;
    if (!product || product->op != Op::kMatMul || product->operands[0]->size(-1) != q_.size(3)) return false;
    Index left = sum.index, right = sum.index;
    left.back() = right.end()[-2] = channel_;
    const Element token = elements_.origin(broadcast_from(product->operands[0], left));
    for (const int side : {0, 1}) {
      const Value* own = node_.operands[side == 0 ? operand::kQuery : operand::kKey];
      const Element wanted =
          elements_.origin(broadcast_from(own, {batch_, side == 0 ? query_ : key_, head_, channel_}));
      if (terms_[side] || token.value != wanted.value || token.index != wanted.index) continue;
      const Pattern table = table_of(elements_.origin(broadcast_from(product->operands[1], right)), row, rows, factor);
      const Pattern indices = index_table(q_, elements_, {head_, query_, key_}, chosen);
      if (!table.get() || !indices.get()) return false;
      // The kernel checks no index, and the bounds above say nothing of one that was made of a NaN.
      const Pattern above = op(Op::kMax, {cast(indices, DType::kInt32), number(DType::kInt32, 0)});
      terms_[side] = Term{table, op(Op::kMin, {above, cast(size_tensor(rows - 1), DType::kInt32)})};
      return true;
    }
    return false;
  }

  // [heads, rows, dim], if the element is a constant's and each of those three moves through it by a fixed step.
  Pattern table_of(const Element& element, const Dim& row, const Dim& rows, double factor) const {
    if (!element.value->constant) return {};
    Dim flat = 0;
    for (int axis = 0; axis < element.value->rank(); ++axis)
      flat = flat * element.value->size(axis) + element.index[axis];
    const auto at = [&](int64_t h, int64_t r, int64_t c) {
      return flat.substitute(head_, h).substitute(row, r).substitute(channel_, c);
    };
    const Dim first = at(0, 0, 0);
    const std::optional<Integers> steps =
        to_integers(Shape{at(1, 0, 0) - first, at(0, 1, 0) - first, at(0, 0, 1) - first});
    if (!first.is_constant() || !steps) return {};
    if (flat != first + head_ * (*steps)[0] + row * (*steps)[1] + channel_ * (*steps)[2]) return {};
    const int64_t heads = q_.size(2).constant(), dim = q_.size(3).constant();
    // A table that repeats the constant could be of any size.
    if (count_elements(Integers{heads, rows.constant(), dim}) > heads * element.value->constant->elements()) return {};
    Constant table(q_.dtype(), {heads, rows.constant(), dim});
    for (int64_t i = 0; i < table.elements(); ++i) {
      const int64_t h = i / dim / rows.constant(), r = i / dim % rows.constant(), c = i % dim;
      const int64_t from = first.constant() + h * (*steps)[0] + r * (*steps)[1] + c * (*steps)[2];
      if (from < 0 || from >= element.value->constant->elements()) return {};
      table.set(i, factor * element.value->constant->number(from));
    }
    return literal(std::move(table));
  }

  const Node& node_;
  const Value& q_;
  Elements elements_;
  Dim batch_ = elements_.variable(), head_ = elements_.variable(), channel_ = elements_.variable();
  Dim query_ = elements_.variable(), key_ = elements_.variable();
  std::array<std::optional<Term>, 2> terms_;  // By query, and by key.
  int steps_ = 0;
};

}  // namespace

std::optional<DisentangledBias> find_disentangled_bias(const Node& attention) {
  const Value &q = *attention.operands[operand::kQuery], &k = *attention.operands[operand::kKey];
  if (q.shape() != k.shape() || !q.size(2).is_constant() || !q.size(3).is_constant()) return std::nullopt;
  try {
    return Finder(attention).find();
  } catch (const Error&) {
    return std::nullopt;  // An index grew beyond what a Dim holds.
  }
}

}  // namespace serrate::graph
