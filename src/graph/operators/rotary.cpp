// rotary(x [..., heads, dim], cos [..., pairs], sin) {interleaved}: serrate_rotary(), with angles for each token. Their
// leading axes are as many as x's, and broadcast to them.
#include <cmath>

#include "graph/analysis/magnitude.hpp"
#include "graph/analysis/token_axes.hpp"
#include "graph/ir/infer.hpp"
#include "graph/operators/arguments.hpp"
#include "graph/operators/operands.hpp"
#include "ops/attention/serving.hpp"

namespace serrate::graph {
namespace {

Type infer_rotary(const Checker& c) {
  const Value &x = c.operand(operand::kRotaryX, is_float), &cos = c.operand(operand::kCosines, is_float);
  c.check(x.rank() >= 3 && cos.rank() == x.rank() - 1 && c.operand(operand::kSines).type == cos.type,
          "x must be [..., heads, dim], and cos and sin [..., pairs]");
  const auto tokens = leading(x, x.rank() - 2);
  c.check(std::ranges::equal(broadcast(tokens, leading(cos, cos.rank() - 1)), tokens),
          "cos and sin must broadcast to x's tokens");
  return x.type;
}

// A pair is stretched by the length of its cosine and sine, and no part of a head is longer than the whole.
double bound_rotary(Magnitudes& known, const Node& node, int64_t /*first*/, const Dim& /*count*/, int64_t width) {
  const Value& x = *node.operands[operand::kRotaryX];
  const double cosine = known.each(node.operands[operand::kCosines]), sine = known.each(node.operands[operand::kSines]);
  const double stretch = std::sqrt(cosine * cosine + sine * sine);
  if (width > 1 && !x.size(-1).is_constant()) return kInfinity;
  return greater_or_unknown(stretch, 1) *
         (width == 1 ? std::sqrt(2) * known.each(&x) : known.of(x, x.rank() - 1, x.size(-1).constant()));
}

// All the tokens are one sequence, so that each one's position is its row of the tables.
void launch_rotary(const Call& call) {
  Arguments add(call);
  const View& out = call.out();
  Integers angles(out.shape.begin(), out.shape.end() - 2);
  const Integers heads{count_elements(angles), out.shape.end()[-2], out.shape.back()};
  angles.push_back(call.operands[operand::kCosines].shape.back());
  const auto table = [&](const View& x) {
    return add(*call.dispatcher.dense(x.broadcast(angles), DType::kFloat32).reshaped({heads[0], angles.back()}));
  };
  const View x = with_dense_rows(call, call.operands[operand::kRotaryX]);
  const std::optional<View> in_place = x.reshaped(heads);
  serrate_rotary_args args{};
  args.x = add(in_place ? *in_place : *call.dispatcher.dense_copy(x, x.dtype).reshaped(heads));
  args.out = add(*out.reshaped(heads));
  args.cos = table(call.operands[operand::kCosines]);
  args.sin = table(call.operands[operand::kSines]);
  args.interleaved = static_cast<int32_t>(call.step.integer("interleaved"));
  add.launch(args, check_rotary);
}

}  // namespace

constinit const Layer kRotaryLayer{
    .traits = {.name = "rotary", .operands = 3, .infer = infer_rotary},
    .roles = {Role::kRows, Role::kAngles, Role::kAngles},
    .is_token_wise = [](const Node& node, const Tokens&,
                        TokenAxes axes) { return !axes.has(node.output()->rank() - 2); },
    .bound_columns = bound_rotary,
    .launch = launch_rotary,
};

}  // namespace serrate::graph
