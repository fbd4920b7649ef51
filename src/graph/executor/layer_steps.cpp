// The steps that the library's own operations compute: products, norms and attention.
#include <algorithm>
#include <cfloat>

#include "graph/executor/steps.hpp"
#include "ops/attention/forward.hpp"
#include "ops/linear/linear.hpp"
#include "ops/norm/norm.hpp"

namespace serrate::graph {
namespace {

// The operations read 0 as "the default".
double not_default(double value) { return value == 0 ? DBL_MIN : value; }

// Each of these gives `x` itself if an operation can read it so, and otherwise a copy. Absent stays absent.

View readable(const Call& call, const View& x, DType dtype) {
  if (!x || (x.dtype == dtype && std::ranges::all_of(x.strides, [](int64_t stride) { return stride >= 0; }))) return x;
  return call.dispatcher.dense_copy(x, dtype);
}

View with_dense_rows(const Call& call, const View& x) {
  if (x.shape.back() > 1 && x.strides.back() != 1) return call.dispatcher.dense_copy(x, call.dtype());
  return readable(call, x, call.dtype());
}

View as_matrix(const Call& call, const View& x) {
  if (!x) return x;
  const Integers shape{count_elements(std::span(x.shape).first(x.rank() - 1)), x.shape.back()};
  if (x.dtype == call.dtype()) {
    const std::optional<View> matrix = x.reshaped(shape);
    if (matrix && matrix->strides[1] == 1 && matrix->strides[0] >= shape[1]) return *matrix;
  }
  return *call.dispatcher.dense_copy(x, call.dtype()).reshaped(shape);
}

// `dtype`, or float32.
DType parameter_type(const View& x, DType dtype) {
  return x.dtype == dtype || dtype == DType::kFloat64 ? dtype : DType::kFloat32;
}

View as_parameter(const Call& call, const View& x, DType dtype) {
  return x ? call.dispatcher.dense(x, parameter_type(x, dtype)) : x;
}

// `weight` is [out, in], unless the step has its own.
void run_linear(const Call& call, const View& weight, const View& given_bias) {
  const View& out = call.out();
  const View x = as_matrix(call, call.operands[0]), bias = as_parameter(call, given_bias, out.dtype);
  const auto activation = static_cast<Activation>(call.step.integer("activation"));
  const int64_t rows = x.shape[0], depth = x.shape[1], columns = out.shape.back();
  const std::optional<Weight>& own = call.step.weight;
  const View values = own ? own->values : readable(call, weight, call.dtype());
  LinearProblem problem;
  problem.dtype = values.dtype == DType::kInt8 ? DType::kInt8 : x.dtype;
  problem.out_dtype = out.dtype;
  problem.rows = rows;
  problem.depth = depth;
  problem.columns = columns;
  problem.x = {x.data, x.strides[0]};
  problem.weight = {values.data, values.strides.front(), values.strides.back()};
  if (own) problem.weight_layout = own->layout;
  problem.out = {out.data, columns};
  problem.bias = {bias.data, bias.dtype};
  problem.activation = activation;
  problem.allow_tf32 = call.allow_tf32 && problem.dtype == DType::kFloat32;
  if (!problem.is_int8()) return call.dispatcher.launch(problem);

  const View quantized = call.dispatcher.allocate(DType::kInt8, x.shape);
  const View scales = call.dispatcher.allocate(DType::kFloat32, {rows});
  call.dispatcher.launch(QuantizeProblem{x.dtype, rows, depth, problem.x, {quantized.data, depth}, {scales.data, 1}});
  problem.x = {quantized.data, depth};
  problem.row_scale = {scales.data, DType::kFloat32};
  problem.column_scale = {own->scales.data, DType::kFloat32};
  call.dispatcher.launch(problem);
}

void run_matmul(const Call& call) {
  const View& out = call.out();
  if (call.operands[1].rank() == 2 && out.dtype != DType::kFloat64) {
    return run_linear(call, call.operands[1].transposed({1, 0}), {});
  }
  const int batch_axes = out.rank() - 2;
  const auto spread = [&](const View& x) {
    Integers shape = out.shape;
    std::copy_n(x.shape.end() - 2, 2, shape.end() - 2);
    return readable(call, x, x.dtype).broadcast(std::move(shape));
  };
  const View left = spread(call.operands[0]), right = spread(call.operands[1]);
  ProductProblem problem{out.array(),
                         left.array(),
                         right.array(),
                         {},
                         out.shape[batch_axes],
                         out.shape.back(),
                         left.shape.back(),
                         {left.strides[batch_axes], left.strides.back()},
                         {right.strides[batch_axes], right.strides.back()}};
  for (int axis = 0; axis < batch_axes; ++axis) {
    problem.batch.append(out.shape[axis], {out.strides[axis], left.strides[axis], right.strides[axis]});
  }
  call.dispatcher.launch(problem);
}

// Describes views to an operation's checks, and keeps the copies among them until it is launched.
class Arguments {
 public:
  explicit Arguments(const Call& call) : call_(call), operands_(call.dispatcher.context()) {}

  serrate_tensor operator()(View view) { return kept_.emplace_back(std::move(view)).tensor(); }
  serrate_tensor parameter(int index) { return (*this)(as_parameter(call_, call_.operands[index], call_.dtype())); }

  template <class Args, class Check>
  void launch(const Args& args, Check check, int64_t operation = kModelTag) {
    call_.dispatcher.launch(check(operands_, args), operation);
  }

 private:
  const Call& call_;
  Operands operands_;
  std::vector<View> kept_;
};

void run_norm(const Call& call) {
  Arguments add(call);
  serrate_norm_args args{};
  args.x = add(as_matrix(call, call.operands[operand::kNormX]));
  args.residual = add(as_matrix(call, call.operands[operand::kNormResidual]));
  args.scale = add.parameter(operand::kNormScale);
  args.bias = add.parameter(operand::kNormBias);
  args.x_bias = add.parameter(operand::kNormXBias);
  const bool converts = call.out().dtype != call.dtype();
  const View out = converts ? call.dispatcher.allocate(call.dtype(), call.out().shape) : call.out();
  args.out = add(as_matrix(call, out));
  args.sum = add(as_matrix(call, call.outputs[1]));
  args.kind = static_cast<int32_t>(call.step.integer("kind"));
  args.epsilon = not_default(call.step.number("epsilon"));
  add.launch(args, check_norm);
  if (converts) call.dispatcher.copy(out, call.out());
}

void run_embedding_norm(const Call& call) {
  Arguments add(call);
  serrate_embedding_norm_args args{};
  serrate_tensor* const pairs[] = {&args.ids_0, &args.table_0, &args.ids_1, &args.table_1,
                                   &args.ids_2, &args.table_2, &args.ids_3, &args.table_3};
  for (size_t i = operand::kEmbeddingFirstIds; i < call.operands.size(); i += 2) {
    const View& ids = call.operands[i];
    *pairs[i - operand::kEmbeddingFirstIds] = add(readable(call, ids, ids.dtype));
    *pairs[i - operand::kEmbeddingFirstIds + 1] = add(with_dense_rows(call, call.operands[i + 1]));
  }
  args.scale = add.parameter(operand::kEmbeddingScale);
  args.bias = add.parameter(operand::kEmbeddingBias);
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

void run_attention(const Call& call) {
  Arguments add(call);
  const auto score_term = [&](const View& x) {
    return add(readable(call, x, x.dtype == DType::kBool ? x.dtype : parameter_type(x, call.dtype())));
  };
  serrate_attention_args args{};
  args.q = add(with_dense_rows(call, call.operands[operand::kQuery]));
  args.k = add(with_dense_rows(call, call.operands[operand::kKey]));
  args.v = add(with_dense_rows(call, call.operands[operand::kValue]));
  args.out = call.out().tensor();
  args.kv_offsets = call.operands[operand::kAttentionOffsets].tensor();
  if (call.out().rank() == 3) std::swap(args.q_offsets, args.kv_offsets);
  const View& bias = call.operands[operand::kAttentionBias];
  args.bias = score_term(bias && bias.rank() == 0 ? bias.broadcast({1}) : bias);
  args.relative_bias = score_term(call.operands[operand::kRelativeBias]);
  args.scale = not_default(call.step.number("scale"));
  args.softcap = call.step.number("softcap");
  args.causal = static_cast<int32_t>(call.step.integer("causal"));
  args.align = static_cast<int32_t>(call.step.integer("align"));
  args.allow_tf32 = call.allow_tf32;
  add.launch(args, check_attention, kAttentionTag);
}

}  // namespace

void run_layer(const Call& call) {
  const Op op = call.step.op;
  if (op == Op::kMatMul) return run_matmul(call);
  if (op == Op::kNorm) return run_norm(call);
  if (op == Op::kEmbeddingNorm) return run_embedding_norm(call);
  if (op == Op::kAttention) return run_attention(call);
  const View& weight = call.operands[operand::kLinearWeight];
  run_linear(call, weight && call.step.integer("transposed") != 0 ? weight.transposed({1, 0}) : weight,
             call.operands[operand::kLinearBias]);
}

}  // namespace serrate::graph
