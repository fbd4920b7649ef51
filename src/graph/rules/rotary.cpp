// Rotary embedding from its formulas, where each pair of channels (a, b) becomes (a cos - b sin, a sin + b cos).
//
// The result transposes the heads to where the layer takes them. That cancels the model's own transpositions.
#include <numeric>

#include "graph/analysis/paired_angles.hpp"
#include "graph/ir/infer.hpp"
#include "graph/operators/attention.hpp"
#include "graph/rules/parts.hpp"
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {
namespace {

Value* before_reshape(Value* x) {
  return x->producer && x->producer->op == Op::kReshape ? x->producer->operands[0] : x;
}

// Columns first, first + step, ... of `whole`.
struct Columns {
  Value* whole;
  Dim first, step;
};

// How `part` is cut from a value that is [rows..., width], or [rows..., count, 2].
std::optional<Columns> find_columns(Value* part, const Shape& rows, const Dim& count) {
  const Node* node = before_reshape(part)->producer;
  if (!node || (node->op != Op::kSlice && node->op != Op::kGather)) return std::nullopt;
  Value* whole = node->operands[0];
  const int last = whole->rank() - 1;
  const bool is_split = whole->shape() == joined(rows, Shape{count, 2});
  if (node->op == Op::kGather) {
    const std::optional<Constant>& index = node->operands[1]->constant;
    if (!is_split || node->integer("axis") != last || !index || index->elements() != 1) return std::nullopt;
    return Columns{whole, index->integer(0) == -1 ? 1 : index->integer(0), 2};
  }
  if (!slices_only(*node, last)) return std::nullopt;
  const Dim& first = node->dims("starts").back();
  if (is_split && node->output()->size(-1) == 1) return Columns{whole, first, 2};
  if (node->output()->shape() != joined(rows, Shape{count})) return std::nullopt;
  return Columns{whole, first, node->dims("steps").back()};
}

// The pairs are the first columns of `whole`, which has the elements of [rows..., width].
struct Pairs {
  Value* whole;
  Shape rows;
  Dim count;
  bool interleaved;

  Shape shape() const { return joined(rows, Shape{count * 2}); }
};

// `concat` must put its two operands in the places that a and b came from.
std::optional<Pairs> find_pairs(Value* a, Value* b, const Node& concat) {
  const Value& part = *concat.operands[0];
  if (concat.integer("axis") != part.rank() - 1 || part.shape() != concat.operands[1]->shape()) return std::nullopt;
  for (const bool interleaved : {false, true}) {
    const int rank = part.rank() - (interleaved ? 2 : 1);
    if (rank < 1 || (interleaved && part.size(-1) != 1)) break;
    const Shape rows(part.shape().begin(), part.shape().begin() + rank);
    const Dim &count = part.size(rank), step = interleaved ? 2 : 1;
    const auto first = find_columns(a, rows, count), second = find_columns(b, rows, count);
    if (first && second && first->whole == second->whole && first->first == 0 &&
        second->first == (interleaved ? 1 : count) && first->step == step && second->step == step) {
      return Pairs{first->whole, rows, count, interleaved};
    }
  }
  return std::nullopt;
}

bool fits_rotary(const Dim& width) {
  return width.is_constant() && width.constant() >= 2 && width.constant() <= kMaxFusedHeadSize;
}

// The tables have the elements of [angles..., pairs], whose leading axes broadcast to the rows.
Pattern rotated(const Pairs& pairs, const Pattern& cos, const Pattern& sin, Shape angles) {
  const Shape whole = joined(pairs.rows, Shape{product(trailing(*pairs.whole, static_cast<int>(pairs.rows.size())))});
  Pattern x = reshape(existing(pairs.whole), whole);
  if (whole != pairs.shape()) x = sliced(x, whole, -1, 0, pairs.count * 2);
  angles.insert(angles.begin(), pairs.rows.size() - angles.size(), 1);
  // The heads are the last axis that shares its angles and can be neither the batch nor the length. Else there is one.
  int64_t heads = std::ssize(angles) - 1;
  while (heads > 0 && (angles[heads] != 1 || !pairs.rows[heads].is_constant())) --heads;
  if (heads > 0) angles.erase(angles.begin() + heads);
  angles.push_back(pairs.count);
  const auto layer = [&](const Pattern& operand) {
    return op(Op::kRotary, {operand, reshape(cos, angles), reshape(sin, angles)})
        .with("interleaved", int64_t{pairs.interleaved});
  };
  if (heads == 0) return layer(reshape(x, joined(pairs.rows, Shape{1, pairs.count * 2})));
  Integers there(whole.size());
  std::iota(there.begin(), there.end(), 0);
  Integers back = there;
  std::rotate(there.begin() + heads, there.begin() + heads + 1, there.end() - 1);
  std::rotate(back.begin() + heads, back.end() - 2, back.end() - 1);
  return transpose(layer(transpose(x, there)), back);
}

// A layer that acts on the last axis, perhaps between a transposition of the other axes and its inverse.
struct Turned {
  Turned(const Pattern& x, Op layer_op, const std::vector<Pattern>& parameters) : in(transpose(x)) {
    std::vector<Pattern> operands{maybe(in)};
    operands.insert(operands.end(), parameters.begin(), parameters.end());
    layer = op(layer_op, operands);
    out = transpose(layer);
    result = maybe(out);
  }

  Condition turns_back() const {
    return {layer, [*this](const Match& m) {
              if (!m.has(in) || !m.has(out)) return m.has(in) == m.has(out);
              const Integers &there = m.node(in).integers("permutation"), &back = m.node(out).integers("permutation");
              for (int64_t axis = 0; axis < std::ssize(back); ++axis) {
                if (there[back[axis]] != axis) return false;
              }
              return there.back() == std::ssize(there) - 1;
            }};
  }

  Pattern in, layer, out, result;
};

}  // namespace

// x * cos + join(-b, a) * sin, where the tables hold each angle twice.
Rule rotary() {
  const Pattern x = any(), a = any(), b = any(), cos = any(), sin = any(), minus_one = scalar();
  const Pattern negated = either({op(Op::kNegate, {b}), b * minus_one});
  const Pattern join = op(Op::kConcat, {maybe(reshape(negated)), a}), swapped = maybe(reshape(join));
  const Pattern y = x * cos + swapped * sin;
  const auto pairs = [=](const Match& m) { return find_pairs(m[a], m[b], m.node(join)); };
  const auto swaps_pairs = [=](const Match& m) {
    const std::optional<Pairs> found = pairs(m);
    return found && before_reshape(found->whole) == before_reshape(m[x]) && found->shape() == m[x]->shape() &&
           m[swapped]->shape() == m[x]->shape();
  };
  const auto fits = [=](const Match& m) { return fits_rotary(m[x]->size(-1)); };
  const auto halved = [=](const Match& m, const Pattern& table) {
    return one_of_each_pair(*m[table], pairs(m)->interleaved);
  };
  const auto are_paired = [=](const Match& m) {
    return m[cos]->shape() == m[sin]->shape() && halved(m, cos) && halved(m, sin);
  };
  const Pattern fused = computed([=](const Match& m) {
    const Shape angles(m[cos]->shape().begin(), m[cos]->shape().end() - 1);
    return shaped_like(rotated(*pairs(m), *halved(m, cos), *halved(m, sin), angles), y);
  });
  return Rule("rotary")
      .match(y)
      .when(is_exactly(minus_one, -1), "the second channel of a pair is not negated")
      .when(join, swaps_pairs, "the channels that are swapped are not pairs of the rotated value")
      .when(has_same_shape(y, x), "the angles broadcast the rotated value to a larger shape")
      .when(has_kernel_type(y), "there is no kernel for float64")
      .when(y, fits, "the head size is not a constant up to 256")
      .when(y, are_paired, "the two channels of a pair are not proved to have one angle")
      .replace(fused)
      .priority(3);
}

// join(a * cos - b * sin, a * sin + b * cos), to which ONNX's RotaryEmbedding is lowered too.
Rule rotary_pairs() {
  const Pattern a = any(), b = any(), cos = any(), sin = any();
  const Pattern first = a * cos - b * sin, second = a * sin + b * cos;
  const Pattern y = op(Op::kConcat, {maybe(reshape(first)), maybe(reshape(second))});
  const auto pairs = [=](const Match& m) { return find_pairs(m[a], m[b], m.node(y)); };
  const auto are_pairs = [=](const Match& m) {
    const std::optional<Pairs> found = pairs(m);
    return found && m[a]->shape() == m[b]->shape() && m[a]->shape() == joined(found->rows, Shape{found->count});
  };
  const auto fits = [=](const Match& m) { return fits_rotary(pairs(m)->count * 2); };
  const auto has_angles = [=](const Match& m) {
    return m[cos]->shape() == m[sin]->shape() && m[cos]->rank() > 0 && m[cos]->size(-1) == m[a]->size(-1);
  };
  const Pattern fused = computed([=](const Match& m) {
    return shaped_like(rotated(*pairs(m), cos, sin, {m[cos]->shape().begin(), m[cos]->shape().end() - 1}), y);
  });
  return Rule("rotary_pairs")
      .match(y)
      .when(y, are_pairs, "the channels that are mixed are not pairs of one value, put back in their places")
      .when(has_same_shape(first, a), "the angles broadcast the rotated value to a larger shape")
      .when(has_kernel_type(y), "there is no kernel for float64")
      .when(y, fits, "the head size is not a constant up to 256")
      .when(y, has_angles, "there is not one angle for each pair")
      .replace(fused)
      .priority(3);
}

// The layer copies the channels that it does not rotate, so they need not be cut off and joined again.
Rule partial_rotary() {
  const Pattern x = any(), cos = any(), sin = any(), front = op(Op::kSlice, {x}), rest = op(Op::kSlice, {x});
  const Turned turned(front, Op::kRotary, {cos, sin});
  const Pattern y = op(Op::kConcat, {turned.result, rest});
  const auto covers_x = [=](const Match& m) {
    const int last = m[x]->rank() - 1;
    const auto starts_at = [&](const Node& slice, const Dim& first) {
      return slices_only(slice, last) && slice.dims("starts").back() == first && slice.dims("steps").back() == 1;
    };
    return m.node(y).integer("axis") == last && m[y]->shape() == m[x]->shape() && starts_at(m.node(front), 0) &&
           starts_at(m.node(rest), m[front]->size(-1)) && fits_rotary(m[x]->size(-1));
  };
  return Rule("partial_rotary")
      .match(y)
      .when(turned.turns_back(), "the transpositions do not cancel")
      .when(y, covers_x, "the two parts are not the front and the rest of one head")
      .replace(like(turned.out, {like(turned.layer, {like(turned.in, {x}), cos, sin})}))
      .quietly();
}

// The layer computes in float32 anyway, so a 16-bit model's casts around it can go.
Rule rotary_casts() {
  const Pattern x = any(), cos = any(), sin = any(), wide = cast(x);
  const Turned turned(wide, Op::kRotary, {cos, sin});
  const Pattern narrow = cast(turned.result);
  const auto round_trip = [=](const Match& m) {
    return is_float(m[x]->dtype()) && size_of(m[x]->dtype()) == 2 && m[wide]->dtype() == DType::kFloat32 &&
           m[narrow]->dtype() == m[x]->dtype();
  };
  return Rule("rotary_casts")
      .match(narrow)
      .when(narrow, round_trip, "the casts do not go from 16 bits to float32 and back")
      .replace(like(turned.out, {like(turned.layer, {like(turned.in, {x}), cos, sin})}))
      .quietly();
}

// A norm of each head, as comes before some rotations, needs no transpositions around it.
Rule norm_transposes() {
  const Pattern x = any(), scale = or_absent(any()), bias = or_absent(any());
  const Turned turned(x, Op::kNorm, {scale, bias});
  return Rule("norm_transposes")
      .match(turned.out)
      .when(turned.turns_back(), "the transpositions do not cancel")
      .replace(like(turned.layer, {x, scale, bias}))
      .quietly();
}

// Queries and keys that lie side by side in one projection are rotated in one call.
Rule merge_rotaries() {
  const Pattern all = any(), cos = any(), sin = any(), v = any(), bias = or_absent(any()), relative = or_absent(any());
  const Pattern q_slice = op(Op::kSlice, {all}), k_slice = op(Op::kSlice, {all});
  const Pattern q = op(Op::kRotary, {maybe(reshape(q_slice)), cos, sin});
  const Pattern k = op(Op::kRotary, {maybe(reshape(k_slice)), cos, sin});
  const Pattern attend = op(Op::kAttention, {q, k, v, bias, relative});
  const auto every_head = [=](const Match& m) {
    return Shape{m[q]->size(0), m[q]->size(1), product(trailing(*m[all], 2)) / m[q]->size(3), m[q]->size(3)};
  };
  const auto are_neighbours = [=](const Match& m) {
    const auto starts_at = [&](const Node& slice, const Dim& first) {
      return slices_only(slice, 2) && slice.dims("starts")[2] == first && slice.dims("steps")[2] == 1;
    };
    const auto has_tokens = [&](const Pattern& x) {
      return std::ranges::equal(leading(*m[x], 2), leading(*m[all], 2));
    };
    return m[all]->rank() >= 3 && has_tokens(q) && has_tokens(k) && starts_at(m.node(q_slice), 0) &&
           starts_at(m.node(k_slice), m[q_slice]->size(2)) && product(every_head(m)) == product(m[all]->shape());
  };
  const auto are_alike = [=](const Match& m) {
    return m.node(q).integer("interleaved") == m.node(k).integer("interleaved");
  };
  const Pattern merged = computed([=](const Match& m) {
    Shape shape = every_head(m);
    const Dim &heads = m[q]->size(2), &key_heads = m[k]->size(2);
    const Pattern both = like(q, {sliced(reshape(all, shape), shape, 2, 0, heads + key_heads), cos, sin});
    shape[2] = heads + key_heads;
    return like(attend,
                {sliced(both, shape, 2, 0, heads), sliced(both, shape, 2, heads, key_heads), v, bias, relative});
  });
  return Rule("merge_rotaries")
      .match(attend)
      .when(k, are_neighbours, "the keys do not follow the queries in one projection")
      .when(k, are_alike, "the queries and the keys are paired differently")
      .replace(merged)
      .quietly();
}

}  // namespace serrate::graph::rules
