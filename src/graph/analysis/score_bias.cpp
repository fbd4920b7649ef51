#include "graph/analysis/score_bias.hpp"

#include <algorithm>
#include <set>

#include "graph/analysis/counted_mask.hpp"
#include "graph/analysis/elements.hpp"

namespace serrate::graph {
namespace {

enum class Key { kBefore, kAt, kAfter };
constexpr Key kEverywhere[] = {Key::kBefore, Key::kAt, Key::kAfter};

class Cases {
 public:
  // `mask` may be null.
  Cases(const Node& attention, const Value* mask, bool trusts_masks = false)
      : node_(attention), mask_(mask), trusts_masks_(trusts_masks) {
    elements_.declare(batch_, q().size(0));
    elements_.declare(head_, q().size(2));
  }

  bool is_square() const { return q().size(1) == node_.operands[operand::kKey]->size(1); }
  bool took_zero_or_one() const { return elements_.took_zero_or_one(); }

  // The `bias` operand alone.
  Interval bias(Key key, bool real_key = true, bool real_query = true) {
    const Dim i = key == Key::kBefore ? first_ + 1 + gap_ : first_, j = key == Key::kAfter ? first_ + 1 + gap_ : first_;
    elements_.declare(i, q().size(1));
    elements_.declare(j, node_.operands[operand::kKey]->size(1));
    elements_.forget_suppositions();
    if (mask_) elements_.suppose({mask_, {batch_, j}}, !real_key);
    if (mask_ && is_square()) elements_.suppose({mask_, {batch_, i}}, !real_query);
    const Value* bias = node_.operands[operand::kAttentionBias];
    Interval found = elements_.bound(broadcast_from(bias, {batch_, head_, i, j}));
    if (bias->dtype() != DType::kBool) return found;
    return {found.is(1) ? 0 : -kInfinity, found.is(0) ? -kInfinity : 0};
  }

  // All that is added to the score. The attention must be square.
  Interval total(Key key, bool real_key, bool real_query = true) {
    if (key == Key::kAfter && node_.integer("causal")) return Interval::of(-kInfinity);
    Interval sum = bias(key, real_key, real_query);
    if (const Value* table = node_.operands[operand::kRelativeBias]; table && !sum.is(-kInfinity)) {
      const Dim entry = key == Key::kAt ? (table->size(1) - 1) / 2 : elements_.variable();
      const Interval terms[] = {sum, elements_.bound(broadcast_from(table, {head_, entry}))};
      sum = apply(Op::kAdd, DType::kFloat32, terms);
    }
    return sum;
  }

  // A query always sees itself, so that is the score to be far below.
  bool is_hidden(Key key, bool real_key, bool real_query = true) {
    return hides(total(Key::kAt, true).least, total(key, real_key, real_query).most);
  }

  PaddingMask::Sight sight() {
    if (has_window(node_)) return PaddingMask::Sight::kUnknown;
    double earlier = total(Key::kAt, true).least, later = kInfinity, padding = total(Key::kAt, false, false).most;
    for (const bool real_query : {true, false}) {
      earlier = std::min(earlier, total(Key::kBefore, true, real_query).least);
      later = std::min(later, total(Key::kAfter, true, real_query).least);
      for (const Key key : {Key::kBefore, Key::kAfter}) padding = std::max(padding, total(key, false, real_query).most);
    }
    if (!hides(earlier, padding)) return PaddingMask::Sight::kUnknown;
    return hides(later, padding) ? PaddingMask::Sight::kEveryToken : PaddingMask::Sight::kEarlierTokens;
  }

  bool never_sees_padding() {
    return std::ranges::all_of(kEverywhere, [&](Key key) {
      return total(key, false, false).is(-kInfinity) && (key == Key::kAt || total(key, false, true).is(-kInfinity));
    });
  }

 private:
  const Value& q() const { return *node_.operands[operand::kQuery]; }

  bool hides(double seen, double hidden) {
    if (seen == -kInfinity || !(seen - hidden >= kLeastMaskGap)) return false;
    return trusts_masks_ || outweighs_scores(seen - hidden, [this] {
             if (!greatest_score_) greatest_score_ = bound_scores(node_);
             return *greatest_score_;
           });
  }

  const Node& node_;
  const Value* mask_;
  bool trusts_masks_;
  std::optional<double> greatest_score_;
  Elements elements_;
  Dim batch_ = elements_.variable(), head_ = elements_.variable();
  Dim first_ = elements_.variable(), gap_ = elements_.variable();
};

// What could be the mask: the inputs, and then the bool values, of shape [batch, keys] that the bias depends on.
std::vector<Value*> mask_candidates(const Node& attention) {
  constexpr size_t kMostVisited = 256, kMostCandidates = 8;
  const Shape shape{attention.operands[operand::kKey]->size(0), attention.operands[operand::kKey]->size(1)};
  std::vector<Value*> visited{attention.operands[operand::kAttentionBias]}, found;
  if (!visited.front() || attention.operands[operand::kAttentionOffsets]) return {};
  std::set<Value*> seen;
  for (size_t i = 0; i < std::min(visited.size(), kMostVisited) && found.size() < kMostCandidates; ++i) {
    Value* value = visited[i];
    if (value->shape() == shape && !value->constant) {
      if (!value->producer) found.insert(found.begin(), value);
      if (value->producer && value->dtype() == DType::kBool) found.push_back(value);
    }
    if (!value->producer) continue;
    for (Value* operand : value->producer->operands) {
      if (operand && seen.insert(operand).second) visited.push_back(operand);
    }
  }
  return found;
}

PaddingMask::Rest rest_of(Cases& cases, bool real_query = true) {
  using Rest = PaddingMask::Rest;
  if (!cases.bias(Key::kBefore, true, real_query).is(0) || !cases.bias(Key::kAt).is(0)) return Rest::kOther;
  if (cases.is_hidden(Key::kAfter, true, real_query)) return Rest::kCausal;
  return cases.bias(Key::kAfter, true, real_query).is(0) ? Rest::kNothing : Rest::kOther;
}

}  // namespace

bool outweighs_scores(double gap, const std::function<double()>& greatest_score) {
  // exp(-104) is 0 in float32. The factor is two scores, and room for 16-bit rounding.
  constexpr double kUnderflow = 104, kSpread = 2.1;
  return gap >= kBeyondAnyScore || (gap > kUnderflow && gap >= kUnderflow + kSpread * greatest_score());
}

bool has_zero_bias(const Node& attention) {
  Cases cases(attention, nullptr);
  return std::all_of(std::begin(kEverywhere), std::end(kEverywhere), [&](Key key) { return cases.bias(key).is(0); });
}

bool has_causal_bias(const Node& attention) {
  Cases cases(attention, nullptr);
  return cases.is_square() && cases.bias(Key::kAt).is(0) && cases.bias(Key::kBefore).is(0) &&
         cases.is_hidden(Key::kAfter, true);
}

std::optional<KeyMask> find_key_mask(const Node& attention) {
  for (Value* mask : mask_candidates(attention)) {
    Cases cases(attention, mask);
    const double padding = cases.bias(Key::kAt, false, false).least;
    const bool holds = std::all_of(std::begin(kEverywhere), std::end(kEverywhere), [&](Key key) {
      return cases.bias(key, true, true).is(0) && cases.bias(key, true, false).is(0) &&
             cases.bias(key, false, true).is(padding) && cases.bias(key, false, false).is(padding);
    });
    if (holds && !cases.took_zero_or_one()) return KeyMask{mask, padding};
  }
  return std::nullopt;
}

std::optional<PaddingMask> find_padding_mask(const Node& attention, bool trusts_masks) {
  std::optional<PaddingMask> best;
  for (Value* mask : mask_candidates(attention)) {
    Cases cases(attention, mask, trusts_masks);
    if (!cases.is_square() || !cases.is_hidden(Key::kBefore, false) || !cases.is_hidden(Key::kAfter, false)) continue;
    const PaddingMask::Rest rest = rest_of(cases);
    const bool is_alike = rest_of(cases, false) == rest;
    const PaddingMask::Sight sight = cases.sight();
    const bool is_never_seen = cases.never_sees_padding();
    // The caller reads the tokens of the mask that was counted, wherever they are. Only the keys after the last of
    // them are sure to be hidden, so the bias must stay.
    if (Value* counted = counted_mask(*mask)) {
      return PaddingMask{counted, PaddingMask::Rest::kOther, std::min(sight, PaddingMask::Sight::kEarlierTokens), true};
    }
    if (!cases.took_zero_or_one()) return PaddingMask{mask, rest, sight, false, is_alike, is_never_seen};
    if (!best) best = {mask, rest, sight, true, is_alike, is_never_seen};
  }
  return best;
}

}  // namespace serrate::graph
