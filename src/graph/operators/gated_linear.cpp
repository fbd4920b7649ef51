// gated_linear(x [..., in], weight [2 * out, in], bias? [2 * out], scales? [2 * out]) {activation, transposed} -> [...,
// out]: the activation of the first half of linear()'s columns, times the second half.
#include "graph/ir/infer.hpp"
#include "graph/operators/product.hpp"

namespace serrate::graph {
namespace {

Type infer_gated_linear(const Checker& c) {
  Type type = kLinearLayer.traits.infer(c);
  Dim& width = type.shape.back();
  c.check(width / 2 * 2 == width, "the weight must have an even count of columns");
  width = width / 2;
  return type;
}

void launch_gated_linear(const Call& call) {
  if (try_fused_product(call)) return;
  const View& out = call.out();
  const int64_t width = out.shape.back(), rows = out.elements() / width;
  Call product = call;
  product.outputs = {call.dispatcher.allocate(out.dtype, {rows, 2 * width})};
  launch_linear(product, Activation::kNone);

  const View halves[] = {product.out().sliced({0, 0}, {1, 1}, {rows, width}),
                         product.out().sliced({0, width}, {1, 1}, {rows, width})};
  const View result = *out.reshaped({rows, width});
  const auto activation = static_cast<Activation>(call.step.integer("activation"));
  MapProblem problem;
  problem.function = Function::kActivation;
  problem.activation = activation;
  call.dispatcher.map(problem, {halves, 1}, result);
  problem.function = Function::kMultiply;
  call.dispatcher.map(problem, std::array{result, halves[1]}, result);
}

}  // namespace

constinit const Layer kGatedLinearLayer{
    .traits = {.name = "gated_linear", .operands = 4, .infer = infer_gated_linear},
    .roles = {Role::kRows, Role::kWeight, Role::kBias, Role::kWeightScale},
    .is_product = true,
    .weight_form = [](const Node& node, DType computed,
                      DType quantized) { return kLinearLayer.weight_form(node, computed, quantized); },
    .launch = launch_gated_linear,
};

}  // namespace serrate::graph
