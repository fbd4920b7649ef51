// embedding_norm(scale?, bias?, ids, table, ...) {kind, epsilon} -> out, sum: serrate_embedding_norm(). It takes one to
// four pairs, whose ids broadcast together, and count from the end if they are negative. The rest is as for norm.
#include "graph/ir/infer.hpp"
#include "graph/operators/arguments.hpp"
#include "ops/norm/norm.hpp"

namespace serrate::graph {
namespace {

enum { kEmbeddingScale, kEmbeddingBias, kEmbeddingFirstIds };

Type infer_embedding_norm(const Checker& c) {
  const size_t count = c.node.operands.size();
  c.check(count >= 4 && count <= 10 && count % 2 == 0, "it takes one to four pairs of ids and table");
  const Value& table = c.operand(kEmbeddingFirstIds + 1, is_float);
  Shape shape;
  for (size_t i = kEmbeddingFirstIds; i < count; i += 2) {
    const Value& other = c.operand(i + 1);
    c.check(other.rank() == 2 && other.dtype() == table.dtype() && other.size(1) == table.size(1),
            "the tables must be matrices of one type and width");
    shape = broadcast(shape, c.operand(i, is_index).shape());
  }
  c.parameter(kEmbeddingScale, table.dtype(), table.size(1));
  c.parameter(kEmbeddingBias, table.dtype(), table.size(1));
  return {table.dtype(), joined(shape, trailing(table, 1))};
}

void launch_embedding_norm(const Call& call) {
  Arguments add(call);
  serrate_embedding_norm_args args{};
  serrate_tensor* const pairs[] = {&args.ids_0, &args.table_0, &args.ids_1, &args.table_1,
                                   &args.ids_2, &args.table_2, &args.ids_3, &args.table_3};
  for (size_t i = kEmbeddingFirstIds; i < call.operands.size(); i += 2) {
    const View& ids = call.operands[i];
    *pairs[i - kEmbeddingFirstIds] = add(readable(call, ids, ids.dtype));
    *pairs[i - kEmbeddingFirstIds + 1] = add(with_dense_rows(call, call.operands[i + 1]));
  }
  args.scale = add.parameter(kEmbeddingScale);
  args.bias = add.parameter(kEmbeddingBias);
  args.out = call.out().tensor();
  args.sum = call.outputs[1].tensor();
  args.kind = static_cast<int32_t>(call.step.integer("kind"));
  args.epsilon = not_default(call.step.number("epsilon"));
  const auto check = [](Operands& operands, const serrate_embedding_norm_args& given) {
    NormProblem problem = check_embedding_norm(operands, given);
    for (Lookup& lookup : problem.lookups) lookup.wraps = true;
    return problem;
  };
  add.launch(args, check, call.step.fault_site);
}

}  // namespace

constinit const Layer kEmbeddingNormLayer{
    .traits = {.name = "embedding_norm", .operands = kVariadic, .infer = infer_embedding_norm, .outputs = 2},
    .roles = {Role::kScale, Role::kBias, Role::kIds, Role::kOther, Role::kIds, Role::kOther, Role::kIds, Role::kOther,
              Role::kIds},
    .normalizes = true,
    .has_float64 = true,
    .launch = launch_embedding_norm,
};

}  // namespace serrate::graph
