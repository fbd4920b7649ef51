// matmul(a [..., m, k], b [..., k, n]): floats of rank 2 or more, whose leading axes broadcast. Or a is int32
// and b int32 or int8, and the result is int32.
#include "graph/analysis/token_axes.hpp"
#include "graph/ir/infer.hpp"
#include "graph/operators/arguments.hpp"
#include "graph/operators/product.hpp"

namespace serrate::graph {
namespace {

Type infer_matmul(const Checker& c) {
  const Value &a = c.operand(0), &b = c.operand(1);
  const bool are_integers = a.dtype() == DType::kInt32 && (b.dtype() == a.dtype() || b.dtype() == DType::kInt8);
  c.check(are_integers || (is_float(a.dtype()) && a.dtype() == b.dtype()), "the operands must be floats of one type");
  c.check(a.rank() >= 2 && b.rank() >= 2 && a.size(-1) == b.size(-2), "the shapes must be [..., m, k] and [..., k, n]");
  const Shape batch = broadcast(leading(a, a.rank() - 2), leading(b, b.rank() - 2));
  return {a.dtype(), joined(batch, Shape{a.size(-2), b.size(-1)})};
}

void launch_matmul(const Call& call) {
  // Sums of products of bytes are exact in float64.
  const bool are_integers = call.out().dtype == DType::kInt32;
  const View out = are_integers ? call.dispatcher.allocate(DType::kFloat64, call.out().shape) : call.out();
  if (call.operands[1].rank() == 2 && out.dtype != DType::kFloat64) {
    return launch_product(call, call.operands[1].transposed({1, 0}), {});
  }
  const int batch_axes = out.rank() - 2;
  const auto spread = [&](const View& x) {
    Integers shape = out.shape;
    std::copy_n(x.shape.end() - 2, 2, shape.end() - 2);
    return readable(call, x, are_integers ? out.dtype : x.dtype).broadcast(std::move(shape));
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
  if (are_integers) call.dispatcher.copy(out, call.out());
}

}  // namespace

constinit const Layer kMatMulLayer{
    .traits = {.name = "matmul", .operands = 2, .infer = infer_matmul},
    .roles = {Role::kRows},
    .is_token_wise = [](const Node& node, const Tokens&, TokenAxes) { return node.operands[1]->rank() == 2; },
    .is_product = true,
    .has_float64 = true,
    .launch = launch_matmul,
};

}  // namespace serrate::graph
