// norm(x, scale?, bias?, residual?) {kind, epsilon} -> out, sum: serrate_norm() over the last axis. kind is a
// SERRATE_NORM_ value, and an epsilon of 0 means 0. Parameters are [width], of x's type or float32.
#include "ops/norm/norm.hpp"

#include "graph/ir/infer.hpp"
#include "graph/operators/arguments.hpp"
#include "graph/operators/operands.hpp"
#include "graph/operators/product.hpp"

namespace serrate::graph {
namespace {

Type infer_norm(const Checker& c) {
  const Value& x = c.operand(operand::kNormX, is_float);
  c.check(x.rank() >= 1, "x needs an axis");
  c.parameter(operand::kNormScale, x.dtype(), x.size(-1));
  c.parameter(operand::kNormBias, x.dtype(), x.size(-1));
  const Value* residual = c.node.operands[operand::kNormResidual];
  c.check(residual == nullptr || residual->type == x.type, "the residual must have x's type and shape");
  return x.type;
}

void launch_norm(const Call& call) {
  if (call.earlier != nullptr) return launch_product_and_norm(call);
  Arguments add(call);
  const View& residual = call.operands[operand::kNormResidual];
  serrate_norm_args args{};
  args.x = add(with_dense_rows(call, call.operands[operand::kNormX]));
  args.residual = add(residual ? with_dense_rows(call, residual) : residual);
  args.scale = add.parameter(operand::kNormScale);
  args.bias = add.parameter(operand::kNormBias);
  const bool converts = call.out().dtype != call.dtype();
  const View out = converts ? call.dispatcher.allocate(call.dtype(), call.out().shape) : call.out();
  args.out = add(out);
  args.sum = add(call.outputs[1]);
  args.kind = static_cast<int32_t>(call.step.integer("kind"));
  args.epsilon = not_default(call.step.number("epsilon"));
  add.launch(args, check_norm);
  if (converts) call.dispatcher.copy(out, call.out());
}

}  // namespace

constinit const Layer kNormLayer{
    .traits = {.name = "norm", .operands = 4, .infer = infer_norm, .outputs = 2},
    .roles = {Role::kRows, Role::kScale, Role::kBias, Role::kResidual},
    .normalizes = true,
    .has_float64 = true,
    .launch = launch_norm,
};

}  // namespace serrate::graph
