#include "graph/operators/keyless.hpp"

#include "graph/operators/arguments.hpp"
#include "graph/operators/attention.hpp"
#include "ops/attention/forward.hpp"

namespace serrate::graph {
namespace {

// Above a log-sum-exp of such a mask's numbers, and below any of scores.
constexpr int64_t kLeastLogSum = -(int64_t{1} << 62);

View device_number(const Call& call, int64_t value) {
  View number = call.dispatcher.allocate(DType::kFloat32, {});
  MapProblem problem;
  problem.function = Function::kPosition;
  problem.arithmetic = Arithmetic::kInteger;
  problem.first_position = value;
  call.dispatcher.map(problem, {}, number);
  return number;
}

// [batch, 1, heads, dim]: what one query gets if its scores are all equal.
View mean_values(const Call& call, const serrate_attention_args& whole) {
  const View &out = call.out(), &offsets = call.operands[operand::kAttentionOffsets];
  const Integers shape{offsets ? offsets.shape[0] - 1 : out.shape[0], 1, out.shape.end()[-2], out.shape.back()};
  View mean = call.dispatcher.allocate(out.dtype, shape);
  Arguments add(call);
  serrate_attention_args args{};
  args.q = add(call.dispatcher.dense_copy(device_number(call, 0).broadcast(shape), out.dtype));
  args.k = args.v = whole.v;
  args.out = mean.tensor();
  args.kv_offsets = offsets.tensor();
  add.launch(args, check_attention, kAttentionTag);
  return mean;
}

View for_each_token(const Call& call, const View& by_sequence) {
  Step pack{};
  pack.op = Op::kPack;
  pack.fault_site = call.step.fault_site;
  View packed = call.dispatcher.allocate(call.out().dtype, call.out().shape);
  const View &mask = call.operands[operand::kAttentionMask], &offsets = call.operands[operand::kAttentionOffsets];
  run_generic({call.dispatcher, pack, call.symbols, {by_sequence, mask, offsets}, {packed}});
  return packed;
}

}  // namespace

void attend_or_average(const Call& call, serrate_attention_args args) {
  const View& out = call.out();
  const bool is_packed = out.rank() == 3;
  const Integers order = is_packed ? Integers{1, 0, 2} : Integers{0, 2, 1, 3};
  Integers shape = out.transposed(order).shape;
  shape.back() = 1;
  const View log_sums = call.dispatcher.allocate(DType::kFloat32, shape);
  const View is_keyless = call.dispatcher.allocate(DType::kBool, shape);
  shape.pop_back();
  args.lse = log_sums.reshaped(shape)->tensor();
  Arguments(call).launch(args, check_attention, kAttentionTag);

  MapProblem problem;
  problem.function = Function::kLess;
  call.dispatcher.map(problem, std::array{log_sums, device_number(call, kLeastLogSum)}, is_keyless);
  const View mean = mean_values(call, args);
  problem.function = Function::kWhere;
  call.dispatcher.map(
      problem, std::array{is_keyless.transposed(order), is_packed ? for_each_token(call, mean) : mean, out}, out);
}

}  // namespace serrate::graph
