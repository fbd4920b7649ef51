#include "graph/passes/kept_tokens.hpp"

namespace serrate::graph {
namespace {

Pattern real_tokens(Value* mask) { return cast(existing(mask), DType::kBool); }
Pattern indices_below(const Dim& count) { return cast(op(Op::kRange, {}).with("shape", Shape{count}), DType::kInt32); }
Pattern in_rows(Op reduction, const Pattern& x, const Value* mask) {
  return op(reduction, {x}).with("shape", Shape{mask->size(0), 1});
}

// Either may be absent.
Pattern any_of(const Pattern& a, const Pattern& b) { return !a.get() ? b : !b.get() ? a : op(Op::kOr, {a, b}); }

// [batch, 1]: what each look-up finds in the table.
Pattern found_by(const TokenRead& read, const Pattern& table, const Value* mask) {
  const Pattern found = read.in(table);
  if (read.count() == mask->size(0)) return reshape(found, {mask->size(0), 1});
  return in_rows(Op::kReduceMax, reshape(found, {mask->size(0), read.node->output()->size(read.axes.length)}), mask);
}

// [batch, 1]: whether the token that is read sees a real key, and so no padding.
Pattern sees_a_token(const TokenRead& read, PaddingMask::Sight sight, Value* mask) {
  if (sight == PaddingMask::Sight::kUnknown) return found_by(read, real_tokens(mask), mask);
  if (sight == PaddingMask::Sight::kEveryToken) return in_rows(Op::kReduceMax, real_tokens(mask), mask);
  const Pattern positions = indices_below(mask->size(1));
  const Pattern is_seen = op(Op::kLessOrEqual, {positions, found_by(read, positions, mask)});
  return in_rows(Op::kReduceMax, op(Op::kAnd, {real_tokens(mask), is_seen}), mask);
}

}  // namespace

Pattern covered_rows(Value* mask, Needs needs, bool zero_or_one) {
  const Pattern real = real_tokens(mask);
  const Shape first{mask->size(0), min(mask->size(1), 1)};
  const Pattern searched =
      needs == Needs::kFirstToken
          ? op(Op::kSlice, {real}).with("starts", Shape{0, 0}).with("steps", Shape{1, 1}).with("shape", first)
          : real;
  const Pattern has_token = needs == Needs::kNothing ? Pattern() : in_rows(Op::kReduceMax, searched, mask);
  if (!zero_or_one) return has_token;
  const Pattern is_plain = in_rows(Op::kReduceMin, op(Op::kEqual, {cast(real, mask->dtype()), existing(mask)}), mask);
  return has_token.get() ? op(Op::kAnd, {has_token, is_plain}) : is_plain;
}

Pattern uncovered_rows(Value* mask, const Keeping& keeping) {
  Pattern rows = keeping.zero_or_one ? op(Op::kNot, {covered_rows(mask, Needs::kNothing, true)}) : Pattern();
  for (const TokenRead& read : keeping.reads) {
    if (keeping.sight) rows = any_of(rows, op(Op::kNot, {sees_a_token(read, *keeping.sight, mask)}));
    if (read.stays_in_sequence()) continue;
    // Marking a token of another sequence would take a scatter, so such a look-up keeps every row whole.
    const Pattern sequences = reshape(indices_below(mask->size(0)), {mask->size(0), 1});
    const Pattern leaves = op(Op::kNot, {op(Op::kEqual, {found_by(read, sequences, mask), sequences})});
    rows = any_of(rows, op(Op::kReduceMax, {leaves}).with("shape", Shape{1, 1}));
  }
  return rows;
}

Pattern kept_tokens(Value* mask, const Keeping& keeping, const Pattern& whole) {
  const Pattern positions = indices_below(mask->size(1));
  Pattern kept = real_tokens(mask);
  for (const TokenRead& read : keeping.reads) {
    kept = any_of(kept, op(Op::kEqual, {positions, found_by(read, positions, mask)}));
  }
  if (keeping.layout == Keeping::Layout::kOrder) return any_of(kept, whole);
  const auto end = [&](Op reduction, double of_nothing) {
    return in_rows(reduction, where(kept, positions, number(DType::kInt32, of_nothing)), mask);
  };
  Pattern span = op(Op::kLessOrEqual, {positions, end(Op::kReduceMax, -1)});
  if (keeping.layout == Keeping::Layout::kDistances) {
    span = op(Op::kAnd, {span, op(Op::kLessOrEqual, {end(Op::kReduceMin, INT32_MAX), positions})});
  }
  return any_of(span, whole);
}

}  // namespace serrate::graph
