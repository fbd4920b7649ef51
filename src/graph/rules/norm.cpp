// LayerNorm and RMSNorm from their formulas, and what they take in from the nodes around them.
#include "serrate/norm.h"

#include "graph/rules/parts.hpp"
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {
namespace {

// x / sqrt(mean(x^2) + epsilon) over the last axis, in its usual spellings.
struct UnitRms {
  explicit UnitRms(const Pattern& x) : mean_square(op(Op::kReduceMean, {either({power(x, two), x * x})})) {
    const Pattern shifted = mean_square + epsilon;
    const Pattern root = op(Op::kSqrt, {shifted});
    result = either({x / root, x * (one / root), x * power(shifted, minus_half)});
  }

  // A rule that matches this, with the conditions for a norm of `input`.
  Rule rule(const char* name, const Pattern& input) const {
    const auto has_columns = [=](const Match& m) { return m[input]->size(-1).least() > 0; };
    const auto is_usable = [shift = epsilon](const Match& m) { return m.number(shift) >= 0 && m.number(shift) < 1e30; };
    return Rule(name)
        .match(result)
        .when(is_floating(input), "the rows are not floats")
        .when(reduces_last_axis(mean_square), "the mean square is not over the last axis alone")
        .when(input, has_columns, "a row may be empty")
        .when(is_exactly(two, 2), "the power is not 2")
        .when(is_exactly(one, 1), "the root is not inverted")
        .when(is_exactly(minus_half, -0.5), "the power is not -0.5")
        .when(epsilon, is_usable, "epsilon is negative or not finite");
  }

  Pattern norm(const Pattern& input, int64_t kind) const {
    const auto value = [shift = epsilon](const Match& m) { return m.number(shift); };
    return op(Op::kNorm, {input}).with("kind", kind).with("epsilon", value);
  }

  Pattern two = scalar(), one = scalar(), minus_half = scalar(), epsilon = scalar(), mean_square, result;
};

}  // namespace

// (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon), over the last axis. A 16-bit model may widen
// the centred values.
Rule layer_norm() {
  const Pattern x = any(), mean = op(Op::kReduceMean, {x}), wide = cast(x - mean);
  const UnitRms unit(maybe(wide));
  const auto widens = [=](const Match& m) {
    return size_of(m[x]->dtype()) == 2 && is_float(m[wide]->dtype()) && size_of(m[wide]->dtype()) > 2;
  };
  return unit.rule("layer_norm", x)
      .when(reduces_last_axis(mean), "the mean is not over the last axis alone")
      .when(wide, widens, "the cast does not go from 16 bits to a wider float")
      .replace(like(wide, {unit.norm(x, SERRATE_NORM_LAYER)}))
      .priority(2);  // Its second half is an RMSNorm.
}

// x / sqrt(mean(x^2) + epsilon), over the last axis.
Rule rms_norm() {
  const Pattern x = any();
  const UnitRms unit(x);
  return unit.rule("rms_norm", x).replace(unit.norm(x, SERRATE_NORM_RMS)).priority(1);
}

// A norm computes in float32 anyway, so a 16-bit model's casts around it can go.
Rule norm_casts() {
  const Pattern x = any(), scale = or_absent(any()), bias = or_absent(any());
  const Pattern wide = cast(x), norm = op(Op::kNorm, {wide, scale, bias}), narrow = cast(norm);
  const auto round_trip = [=](const Match& m) {
    return is_float(m[x]->dtype()) && size_of(m[x]->dtype()) == 2 && m[wide]->dtype() == DType::kFloat32 &&
           m[narrow]->dtype() == m[x]->dtype();
  };
  return Rule("norm_casts")
      .match(narrow)
      .when(narrow, round_trip, "the casts do not go from 16 bits to float32 and back")
      .replace(like(norm, {x, scale, bias}));
}

// norm(x) * scale.
Rule norm_scale() {
  const Pattern x = any(), scale = constant(), norm = op(Op::kNorm, {x});
  return Rule("norm_scale")
      .match(norm * scale)
      .when(is_row_of(scale, norm), "the scale is not one number for each column")
      .replace(like(norm, {x, as_row(scale)}));
}

// norm(x) * scale + bias.
Rule norm_bias() {
  const Pattern x = any(), scale = or_absent(any()), bias = constant(), norm = op(Op::kNorm, {x, scale});
  return Rule("norm_bias")
      .match(norm + bias)
      .when(is_row_of(bias, norm), "the bias is not one number for each column")
      .replace(like(norm, {x, scale, as_row(bias)}));
}

// A norm of each head may be taken on [batch, length * heads, size]. The reshape that parts those two goes before it,
// so that the tokens keep their axes.
Rule unflatten_norm() {
  const Pattern x = any(), scale = or_absent(any()), bias = or_absent(any());
  const Pattern norm = op(Op::kNorm, {reshape(x), scale, bias}), y = reshape(norm);
  const auto splits_rows = [=](const Match& m) {
    return m[y]->rank() > m[norm]->rank() && m[y]->size(-1) == m[norm]->size(-1);
  };
  return Rule("unflatten_norm")
      .match(y)
      .when(y, splits_rows, "the reshape does not just split the rows")
      .replace(like(norm, {like(y, {x}), scale, bias}))
      .quietly();
}

// norm(x + residual). The sum is a second output, for the next residual of a pre-norm model.
Rule residual_norm() {
  // Constant parameters cannot depend on the sum, which would make a cycle.
  const Pattern x = any(), residual = any(), scale = or_absent(constant()), bias = or_absent(constant());
  const Pattern sum = x + residual, norm = op(Op::kNorm, {sum, scale, bias});
  const Pattern fused = like(norm, {x, scale, bias, residual});
  const auto are_alike = [=](const Match& m) { return m[x]->shape() == m[residual]->shape(); };
  return Rule("residual_norm")
      .match({norm, sum})
      .when(sum, are_alike, "the terms differ in shape")
      .replace({fused, fused.output(1)});
}

// norm(table_0[ids_0] + table_1[ids_1] + ...), for one to four tables. The sum is a second output.
Rule embedding_norm() {
  constexpr int kMostTables = 4;
  const Pattern scale = or_absent(constant()), bias = or_absent(constant());
  std::vector<Pattern> operands{scale, bias}, lookups;
  Pattern sum;
  for (int i = 0; i < kMostTables; ++i) {
    const Pattern ids = any(), table = constant();
    operands.insert(operands.end(), {ids, table});
    lookups.push_back(op(Op::kGather, {table, ids}));
    sum = i == 0 ? lookups[0] : either({sum + lookups[i], sum});
  }
  const Pattern norm = op(Op::kNorm, {sum, scale, bias});
  const Pattern fused = computed([=](const Match& m) {
    std::vector<Pattern> present{scale, bias};
    for (size_t i = present.size(); i < operands.size(); ++i) {
      if (m.has(operands[i])) present.push_back(operands[i]);
    }
    const Node& node = m.node(norm);
    return op(Op::kEmbeddingNorm, present).with("kind", node.integer("kind")).with("epsilon", node.number("epsilon"));
  });

  Rule rule("embedding_norm");
  for (const Pattern& lookup : lookups) {
    const auto takes_rows = [=](const Match& m) {
      return m.node(lookup).integer("axis") == 0 && m.node(lookup).operands[0]->rank() == 2;
    };
    const auto is_full_width = [=](const Match& m) { return m[lookup]->size(-1) == m[norm]->size(-1); };
    rule.when(lookup, takes_rows, "the look-up does not take rows of a matrix")
        .when(lookup, is_full_width, "the tables differ in width");
  }
  return rule.match({norm, sum}).replace({fused, fused.output(1)});
}

}  // namespace serrate::graph::rules
