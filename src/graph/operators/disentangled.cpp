#include "graph/operators/disentangled.hpp"

#include "graph/operators/arguments.hpp"
#include "graph/operators/attention.hpp"
#include "graph/operators/operands.hpp"
#include "ops/attention/forward.hpp"

namespace serrate::graph {
namespace {

// [heads, tokens..., rows]: each token's products with its head's table, if there is one.
View position_products(const Call& call, const View& tokens, const View& table) {
  if (!table) return {};
  const int64_t heads = table.shape[0], rows = table.shape[1], dim = table.shape[2];
  const int64_t count = count_elements(std::span(tokens.shape).first(tokens.rank() - 2));
  Integers shape{heads};
  shape.insert(shape.end(), tokens.shape.begin(), tokens.shape.end() - 2);
  shape.push_back(rows);
  View products = call.dispatcher.allocate(call.dtype(), shape);
  const Integers flat{count, heads, dim};
  const std::optional<View> in_place = tokens.reshaped(flat);
  const View x = in_place ? *in_place : *call.dispatcher.dense_copy(tokens, call.dtype()).reshaped(flat);
  for (int64_t head = 0; head < heads; ++head) {
    const auto part = [&](const View& all, int axis, Integers sizes) {
      Integers starts(3), one = all.shape;
      starts[axis] = head;
      one[axis] = 1;
      return *all.sliced(starts, {1, 1, 1}, one).reshaped(std::move(sizes));
    };
    Call product = call;
    product.operands = {part(x, 1, {count, dim})};
    product.outputs = {part(*products.reshaped({heads, count, rows}), 0, {count, rows})};
    launch_product(product, part(table, 0, {rows, dim}), {});
  }
  return products;
}

}  // namespace

void attend_disentangled(const Call& call, const serrate_attention_args& args) {
  const View by_query = position_products(call, call.operands[operand::kQuery], call.operands[operand::kPositionKeys]);
  const View by_key = position_products(call, call.operands[operand::kKey], call.operands[operand::kPositionQueries]);
  const View indices = call.dispatcher.dense(call.operands[operand::kPositionIndices], DType::kInt32);
  const auto rows_of = [](const View& x) {
    return x ? HeadRows{x.data, x.rank() == 4 ? x.strides[1] : 0, x.shape.back(), x.strides[0]} : HeadRows{};
  };
  const auto check = [&](Operands& operands, const serrate_attention_args& given) {
    AttentionProblem problem = check_attention(operands, given);
    problem.disentangled = {rows_of(by_query), rows_of(by_key), reinterpret_cast<const int32_t*>(indices.data),
                            static_cast<int32_t>(indices.shape[1] / 2)};
    return problem;
  };
  Arguments(call).launch(args, check, kAttentionTag);
}

}  // namespace serrate::graph
