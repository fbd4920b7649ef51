// pool(x [tokens, width], offsets [batch + 1]) {reduction} -> [batch, width]: serrate_jagged_reduce().
#include "graph/analysis/token_axes.hpp"
#include "graph/ir/infer.hpp"
#include "graph/operators/arguments.hpp"
#include "ops/jagged/jagged.hpp"

namespace serrate::graph {
namespace {

enum { kPoolX, kPoolOffsets };

Type infer_pool(const Checker& c) {
  const Value &x = c.operand(kPoolX, is_float), &offsets = c.operand(kPoolOffsets, is_index);
  c.check(x.rank() == 2 && offsets.rank() == 1, "x must be a matrix, and the offsets a vector");
  return {x.dtype(), {offsets.size(0) - 1, x.size(1)}};
}

void launch_pool(const Call& call) {
  Arguments add(call);
  serrate_jagged_reduce_args args{};
  args.values = add(with_dense_rows(call, call.operands[kPoolX]));
  args.offsets = call.operands[kPoolOffsets].tensor();
  args.out = call.out().tensor();
  args.reduction = static_cast<int32_t>(call.step.integer("reduction"));
  add.launch(args, check_jagged_reduce);
}

}  // namespace

constinit const Layer kPoolLayer{
    .traits = {.name = "pool", .operands = 2, .infer = infer_pool},
    .roles = {Role::kRows},
    .is_token_wise = [](const Node&, const Tokens&, TokenAxes) { return false; },
    .launch = launch_pool,
};

}  // namespace serrate::graph
