// The term is written again, operator by operator, on a row of distances. Being able to is the proof: the only leaves
// that are taken are numbers, weights for each head, and whole numbers that equal a + b * (key - query).
#include "graph/analysis/distance_table.hpp"

#include "core/error.hpp"
#include "graph/operators/attention.hpp"

namespace serrate::graph {
namespace {

// T5's buckets are half as deep. Each step bounds all that is below it, so a long chain must end early.
constexpr int kMostRewrites = 256, kDeepestRewrite = 32;

// It broadcasts to [heads, distances].
struct Table {
  Pattern pattern;
  bool by_head = false, by_distance = false;
};

class Rewriter {
 public:
  Rewriter(const Value& q, Elements& elements, const ScoreIndex& place)
      : heads_(q.size(2)),
        reach_(max(q.size(1), 1) - 1),
        elements_(elements),
        head_(place.head),
        query_(place.query),
        key_(place.key) {}

  Pattern table_of(const Value& term) {
    const std::optional<Table> table = rewrite(broadcast_from(&term, {elements_.variable(), head_, query_, key_}));
    if (!table || !table->by_distance || !reads_weights_ || !is_float(term.dtype())) return {};
    return reshape(table->pattern, {table->by_head ? heads_ : 1, reach_ * 2 + 1});
  }

  Pattern indices_of(const Element& element) {
    const std::optional<Table> table = rewrite(element);
    return table && table->by_distance && !table->by_head ? reshape(table->pattern, {1, reach_ * 2 + 1}) : Pattern();
  }

 private:
  std::optional<Table> rewrite(const Element& element, int depth = 0) {
    if (++steps_ > kMostRewrites || depth > kDeepestRewrite) return std::nullopt;
    const Interval known = elements_.bound(element);
    const DType dtype = element.value->dtype();
    if (known.is_single()) return Table{number(dtype, known.least)};
    if (known.exact) return linear_in_distance(*known.exact, dtype);
    // Look-ups are met here and not followed, since following one would lose its index.
    const Element origin = elements_.origin(element, Op::kGather);
    if (origin.value->constant) return per_head(origin);
    const Node* node = origin.value->producer;
    if (node && node->op == Op::kGather) return look_up(*node, origin.index, depth);
    if (!node || !traits_of(node->op).elementwise) return std::nullopt;
    Table result;
    PatternNode copy{.kind = PatternNode::Kind::kOperator, .op = node->op, .attributes = node->attributes};
    for (const Value* operand : node->operands) {
      const std::optional<Table> part = rewrite(broadcast_from(operand, origin.index), depth + 1);
      if (!part) return std::nullopt;
      copy.operands.push_back(part->pattern);
      result.by_head |= part->by_head;
      result.by_distance |= part->by_distance;
    }
    result.pattern = Pattern(std::move(copy));
    return result;
  }

  std::optional<Table> linear_in_distance(const Dim& value, DType dtype) const {
    const Dim on_first_query = value.substitute(query_, 0), offset = on_first_query.substitute(key_, 0);
    const Dim slope = on_first_query.substitute(key_, 1) - offset;
    if (!offset.is_constant() || !slope.is_constant() || value != offset + slope * (key_ - query_)) return std::nullopt;
    const Pattern entries = op(Op::kRange, {}).with("shape", Shape{reach_ * 2 + 1});
    return Table{cast(entries * size_tensor(slope) + size_tensor(offset - slope * reach_), dtype), false, true};
  }

  std::optional<Table> per_head(const Element& element) {
    const Constant& weights = *element.value->constant;
    if (heads_ != weights.elements()) return std::nullopt;
    for (const Dim& index : element.index) {
      if (index != 0 && index != head_) return std::nullopt;
    }
    reads_weights_ = true;
    return Table{literal(weights.reshaped({weights.elements(), 1})), true, false};
  }

  // weights [buckets], [buckets, 1] or [buckets, heads], at a bucket for each distance.
  std::optional<Table> look_up(const Node& gather, const Index& index, int depth) {
    Value *weights = gather.operands[0], *buckets = gather.operands[1];
    if (!weights->constant || gather.integer("axis") != 0 || weights->rank() > 2) return std::nullopt;
    const bool by_head = weights->rank() == 2 && weights->size(1) != 1;
    if (by_head && (index.back() != head_ || weights->size(1) != heads_)) return std::nullopt;
    const std::optional<Table> bucket =
        rewrite({buckets, Index(index.begin(), index.begin() + buckets->rank())}, depth + 1);
    if (!bucket || bucket->by_head || !bucket->by_distance) return std::nullopt;
    reads_weights_ = true;
    const Pattern rows =
        by_head ? transpose(existing(weights), {1, 0}) : reshape(existing(weights), {weights->size(0)});
    return Table{op(Op::kGather, {rows, bucket->pattern}).with("axis", int64_t{by_head}), by_head, true};
  }

  Dim heads_, reach_;
  Elements& elements_;
  Dim head_, query_, key_;
  int steps_ = 0;
  bool reads_weights_ = false;
};

}  // namespace

Pattern distance_table(const Node& attention, const Value& term) {
  try {
    Elements elements;
    const ScoreIndex place{elements.variable(), elements.variable(), elements.variable()};
    return Rewriter(*attention.operands[operand::kQuery], elements, place).table_of(term);
  } catch (const Error&) {
    return {};  // An index grew beyond what a Dim holds.
  }
}

Pattern index_table(const Value& q, Elements& elements, const ScoreIndex& place, const Element& element) {
  return Rewriter(q, elements, place).indices_of(element);
}

}  // namespace serrate::graph
