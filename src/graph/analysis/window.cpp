// The edges are found by trying single distances. Then the bias is bounded for all distances beyond them at once, and
// written again for those within, from values that depend on the key alone. Being able to is the proof.
#include "graph/analysis/window.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "graph/analysis/elements.hpp"
#include "graph/analysis/score_bias.hpp"
#include "serrate/attention.h"

namespace serrate::graph {
namespace {

// Intervals keep no larger whole number.
constexpr int64_t kWidestSpan = 1 << 24;
constexpr int64_t kEndless = -1;

enum class Side { kLeft, kRight };
enum class Token { kAny, kReal, kPadding };

// The scores whose key stands from `nearest` to `farthest` places to one side of the query.
class Band {
 public:
  Band(const Node& attention, Side side, int64_t nearest, int64_t farthest)
      : bias_(attention.operands[operand::kAttentionBias]) {
    const Value &q = *attention.operands[operand::kQuery], &k = *attention.operands[operand::kKey];
    const Dim first = elements.variable(), more = elements.variable();
    const Dim distance = nearest + (farthest == kEndless ? more : min(more, farthest - nearest));
    const Dim shift = attention.integer("align") == SERRATE_ALIGN_TOP_LEFT ? 0 : k.size(1) - q.size(1);
    index = {elements.variable(), elements.variable(), side == Side::kLeft ? first + distance - shift : first,
             side == Side::kLeft ? first : first + distance + shift};
    sizes = {q.size(0), q.size(2), q.size(1), k.size(1)};
    for (size_t axis = 0; axis < index.size(); ++axis) elements.declare(index[axis], sizes[axis]);
  }

  Element element() const { return broadcast_from(bias_, index); }

  Interval bias(const Value* mask, Token key) {
    if (mask && key != Token::kAny) elements.suppose({mask, {index[0], index[3]}}, key == Token::kPadding);
    Interval found = elements.bound(element());
    if (bias_->dtype() != DType::kBool) return found;
    return {found.is(1) ? 0 : -kInfinity, found.is(0) ? -kInfinity : 0};
  }

  // The element's value as [batch or 1, heads or 1, 1, keys or 1], if the element is the same for every query.
  std::optional<Shape> shape_by_key(const Element& element) const {
    Shape shape(index.size(), 1);
    auto next = index.begin();
    for (int axis = 0; axis < element.value->rank(); ++axis) {
      if (element.value->size(axis) == 1) continue;
      next = std::find(next, index.end(), element.index[axis]);
      if (next - index.begin() == 2) next = std::find(next + 1, index.end(), element.index[axis]);
      if (next == index.end() || sizes[next - index.begin()] != element.value->size(axis)) return std::nullopt;
      shape[next++ - index.begin()] = element.value->size(axis);
    }
    return shape;
  }

  Elements elements;
  Index index;
  Shape sizes;

 private:
  const Value* bias_;
};

// Writes one expression that is the bias on both sides of the query.
class KeyBias {
 public:
  KeyBias(Band left, Band right) : left_(std::move(left)), right_(std::move(right)) {}

  std::optional<Pattern> write() {
    const Both bias{left_.element(), right_.element()};
    if (single(bias) == (bias.left.value->dtype() == DType::kBool ? 1 : 0)) return Pattern();
    const std::optional<Pattern> written = rewrite(bias, 0);
    return has_row_ ? written : std::nullopt;
  }

 private:
  struct Both {
    Element left, right;
  };

  std::optional<double> single(const Both& x) {
    const Interval both = hull(left_.elements.bound(x.left), right_.elements.bound(x.right));
    return both.is_single() ? std::optional(both.least) : std::nullopt;
  }

  std::optional<Pattern> by_key(const Both& x) {
    const std::optional<Shape> shape = left_.shape_by_key(x.left);
    if (!shape || x.left.value != x.right.value || shape != right_.shape_by_key(x.right)) return std::nullopt;
    has_row_ = true;
    return reshape(existing(const_cast<Value*>(x.left.value)), *shape);
  }

  std::optional<Pattern> rewrite(const Both& x, int depth) {
    constexpr int kMostParts = 128, kDeepest = 32;
    if (++steps_ > kMostParts || depth > kDeepest) return std::nullopt;
    if (const std::optional<double> same = single(x)) return number(x.left.value->dtype(), *same);
    const Both origin{left_.elements.origin(x.left), right_.elements.origin(x.right)};
    for (const Both* each : {&origin, &x}) {
      if (std::optional<Pattern> row = by_key(*each)) return row;
    }
    const Node* node = origin.left.value->producer;
    if (!node || node != origin.right.value->producer || !traits_of(node->op).elementwise) return std::nullopt;
    std::vector<Both> operands;
    for (const Value* operand : node->operands) {
      operands.push_back({broadcast_from(operand, origin.left.index), broadcast_from(operand, origin.right.index)});
    }
    if (const std::optional<double> holds = node->op == Op::kWhere ? single(operands[0]) : std::nullopt) {
      return rewrite(operands[*holds != 0 ? 1 : 2], depth + 1);
    }
    for (int i = 0; i < 2 && (node->op == Op::kAnd || node->op == Op::kOr); ++i) {
      if (single(operands[i]) == (node->op == Op::kAnd ? 1 : 0)) return rewrite(operands[1 - i], depth + 1);
    }
    PatternNode copy{.kind = PatternNode::Kind::kOperator, .op = node->op, .attributes = node->attributes};
    for (const Both& operand : operands) {
      const std::optional<Pattern> part = rewrite(operand, depth + 1);
      if (!part) return std::nullopt;
      copy.operands.push_back(*part);
    }
    return Pattern(std::move(copy));
  }

  Band left_, right_;
  int steps_ = 0;
  bool has_row_ = false;
};

class WindowProof {
 public:
  WindowProof(const Node& attention, bool trusts_masks)
      : node_(attention), trusts_masks_(trusts_masks), is_causal_(attention.integer("causal") != 0) {
    if (const std::optional<PaddingMask> padding = find_padding_mask(attention, true)) mask_ = padding->mask;
  }

  std::optional<Window> find() {
    window_ = {find_span(Side::kLeft), is_causal_ ? 1 : find_span(Side::kRight)};
    if (window_.left_span == 0 && (window_.right_span == 0 || is_causal_)) return std::nullopt;
    const std::optional<Pattern> key_bias = KeyBias(within(Side::kLeft), within(Side::kRight)).write();
    if (!key_bias || !hides_the_rest()) return std::nullopt;
    window_.key_bias = *key_bias;
    return window_;
  }

 private:
  // The least distance at which a real key seems hidden, or 0.
  int64_t find_span(Side side) const {
    const auto seems_hidden = [&](int64_t distance) {
      return Band(node_, side, distance, distance).bias(mask_, Token::kReal).most <= -kLeastMaskGap;
    };
    int64_t seen = 0, hidden = 1;
    for (; !seems_hidden(hidden); hidden *= 2) {
      if (hidden == kWidestSpan) return 0;
      seen = hidden;
    }
    while (hidden - seen > 1) {
      const int64_t middle = (seen + hidden) / 2;
      (seems_hidden(middle) ? hidden : seen) = middle;
    }
    return hidden;
  }

  int64_t span(Side side) const { return side == Side::kLeft ? window_.left_span : window_.right_span; }
  Band within(Side side) const { return {node_, side, 0, span(side) == 0 ? kEndless : span(side) - 1}; }

  Interval inside(Token key) {
    Band left = within(Side::kLeft), right = within(Side::kRight);
    Interval found = hull(left.bias(mask_, key), right.bias(mask_, key));
    took_zero_or_one_ |= left.elements.took_zero_or_one();
    return found;
  }

  Interval outside(Token key) const {
    const auto beyond = [&](Side side) {
      if (side == Side::kRight && is_causal_) return Interval::of(-kInfinity);
      return Band(node_, side, span(side), kEndless).bias(mask_, key);
    };
    if (window_.left_span == 0) return beyond(Side::kRight);
    return window_.right_span == 0 ? beyond(Side::kLeft) : hull(beyond(Side::kLeft), beyond(Side::kRight));
  }

  bool outweighs(double seen, double hidden) const {
    if (seen == -kInfinity || !(seen - hidden >= kLeastMaskGap)) return false;
    return trusts_masks_ || outweighs_scores(seen - hidden, [&] {
             return took_zero_or_one_ || goes_by_distance(node_) ? kInfinity : bound_scores(node_);
           });
  }

  bool hides_the_rest() {
    const Interval far = trusts_masks_ ? hull(outside(Token::kReal), outside(Token::kPadding)) : outside(Token::kAny);
    if (far.most == -kInfinity || outweighs(inside(Token::kAny).least, far.most)) return true;
    const double real = inside(Token::kReal).least;
    if (!mask_ || !outweighs(real, far.most)) return false;
    window_.averages_keyless = far.is_single() && far.most <= -kBeyondAnyScore && real > -kLeastMaskGap &&
                               inside(Token::kPadding).is(far.most);
    // Otherwise a query that sees only padding gets another mean. That is worth it for a window, whose time is linear.
    return window_.averages_keyless || trusts_masks_ || window_.left_span != 0;
  }

  const Node& node_;
  bool trusts_masks_, is_causal_, took_zero_or_one_ = false;
  const Value* mask_ = nullptr;
  Window window_;
};

}  // namespace

std::optional<Window> find_window(const Node& attention, bool trusts_masks) {
  if (has_window(attention) || attention.integer("doubled_keys") != 0) return std::nullopt;
  try {
    return WindowProof(attention, trusts_masks).find();
  } catch (const Error&) {
    return std::nullopt;  // An index grew beyond what a Dim holds.
  }
}

}  // namespace serrate::graph
