#include "graph/operators/product.hpp"

#include "graph/operators/arguments.hpp"
#include "graph/operators/operands.hpp"
#include "ops/linear/fused.hpp"
#include "ops/linear/linear.hpp"
#include "serrate/norm.h"

namespace serrate::graph {
namespace {

// The types and sizes of a step's product on x.
FusedProduct sizes_of(const Step& step, const View& x) {
  const View& weight = step.weight->values;
  LinearProblem sizes;
  sizes.dtype = weight.dtype;
  sizes.out_dtype = step.precision.stored;
  sizes.depth = x.shape.back();
  sizes.rows = x.elements() / sizes.depth;
  sizes.columns = weight.shape.front();
  sizes.activation = static_cast<Activation>(step.integer("activation"));
  return {sizes, step.op == Op::kGatedLinear};
}

// Keeps the copies that a product reads until it is launched.
class Product {
 public:
  Product(const Call& call, const View& weight, const View& given_bias, Activation activation, bool is_fused)
      : dispatcher_(call.dispatcher) {
    const std::optional<Weight>& own = call.step.weight;
    const View values = keep(own ? own->values : readable(call, weight, call.dtype()));
    LinearProblem& problem = fused_.product;
    problem.dtype = own && own->form.dtype != DType::kNone ? own->form.dtype : call.dtype();
    problem.out_dtype = call.step.precision.stored;
    problem.depth = call.operands[0].shape.back();
    problem.rows = count_elements(std::span(call.operands[0].shape).first(call.operands[0].rank() - 1));
    problem.weight = {values.data, values.strides.front(), values.strides.back()};
    if (own) problem.weight_layout = own->layout;
    const View bias = keep(as_parameter(call, given_bias, problem.out_dtype));
    problem.bias = {bias.data, bias.dtype};
    problem.has_constant_weight = own && call.step.has_constant_parameters && bias.data == given_bias.data;
    problem.activation = activation;
    problem.allow_tf32 = call.allow_tf32 && problem.dtype == DType::kFloat32;
    if (problem.is_quantized()) {
      read_quantized(call);
    } else {
      problem.x = rows_of(call, call.operands[0], is_fused);
    }
  }

  // Of a linear or gated_linear step that has its own weight.
  explicit Product(const Call& call)
      : Product(call, {}, call.operands[operand::kLinearBias], static_cast<Activation>(call.step.integer("activation")),
                true) {
    fused_.product.columns = call.step.weight->values.shape.front();
    fused_.is_gated = call.step.op == Op::kGatedLinear;
  }

  void launch_alone(const View& out) {
    fused_.product.out_dtype = out.dtype;
    fused_.product.columns = out.shape.back();
    fused_.product.out = {out.data, out.shape.back()};
    dispatcher_.launch(fused_.product);
  }

  // The term that is the product's result is absent.
  void take_in_norm(const Call& norm) {
    FusedNorm& fused = fused_.norm;
    fused.dtype = norm.dtype();
    fused.is_rms = norm.step.integer("kind") == SERRATE_NORM_RMS;
    fused.epsilon = static_cast<float>(norm.step.number("epsilon"));
    const View &x = norm.operands[operand::kNormX], &residual = norm.operands[operand::kNormResidual];
    if (const View& other = x ? x : residual) fused.residual = rows_of(norm, other, true);
    if (const View& sum = norm.outputs[1]) fused.sum = {sum.data, sum.shape.back()};
    const auto vector = [](const View& v) {
      return v ? StridedVector{v.data, v.dtype, v.strides[0]} : StridedVector{};
    };
    fused.scale = vector(norm.operands[operand::kNormScale]);
    fused.bias = vector(norm.operands[operand::kNormBias]);
  }

  // `last` is the call whose result this gives.
  void launch_fused(const Call& last) {
    const View& out = last.out();
    fused_.product.out_dtype = out.dtype;
    fused_.product.out = {out.data, out.shape.back()};
    if (QuantizedResult* wanted = last.quantized_result; wanted && may_fuse_quantizing(dispatcher_.context(), fused_)) {
      wanted->made = allocate_quantized(wanted->form, out.shape.back());
      fused_.quantized = {wanted->form, wanted->made.values.data, reinterpret_cast<float*>(wanted->made.scales.data),
                          wanted->fixed_scale};
      if (wanted->is_all_that_is_read) fused_.product.out = {};
    }
    dispatcher_.chain(fused_);
  }

 private:
  const View& keep(View view) { return kept_.emplace_back(std::move(view)); }

  // A caller's tensor may lie elsewhere in each run, and one measure of the buffer must serve them all.
  InputMatrix rows_of(const Call& call, const View& x, bool in_packets) {
    View matrix = as_matrix(call, x);
    const int64_t bits = reinterpret_cast<intptr_t>(matrix.data) | matrix.strides[0] * size_of(matrix.dtype);
    if (in_packets && (!matrix.hold || bits % cuda::kPacketBytes != 0 || matrix.strides[0] > kMostFusedStride)) {
      matrix = dispatcher_.dense_copy(matrix, matrix.dtype);
    }
    return {keep(matrix).data, matrix.strides[0]};
  }

  Quantized allocate_quantized(Quantization form, int64_t width) const {
    return {dispatcher_.allocate(form.dtype, {fused_.product.rows, width}),
            dispatcher_.allocate(DType::kFloat32, {fused_.product.rows})};
  }

  void read_quantized(const Call& call) {
    LinearProblem& problem = fused_.product;
    const Weight& weight = *call.step.weight;
    Quantized x = call.quantized_x;
    if (!x.values) {
      const InputMatrix rows = rows_of(call, call.operands[0], false);
      x = allocate_quantized(weight.form, problem.depth);
      dispatcher_.launch(QuantizeProblem{.dtype = call.dtype(),
                                         .rows = problem.rows,
                                         .width = problem.depth,
                                         .x = rows,
                                         .out = {x.values.data, problem.depth},
                                         .scale = {x.scales.data, 1},
                                         .form = weight.form});
    }
    problem.x = {keep(x.values).data, problem.depth};
    problem.row_scale = {keep(x.scales).data, DType::kFloat32};
    const View scales =
        weight.scales ? weight.scales : dispatcher_.dense(call.operands[operand::kLinearScales], DType::kFloat32);
    problem.column_scale = {keep(scales).data, DType::kFloat32};
    problem.has_constant_weight &= weight.scales || scales.data == call.operands[operand::kLinearScales].data;
  }

  Dispatcher& dispatcher_;
  FusedProduct fused_;
  std::vector<View> kept_;
};

}  // namespace

void launch_product(const Call& call, const View& weight, const View& given_bias, Activation activation) {
  Product(call, weight, given_bias, activation, false).launch_alone(call.out());
}

void launch_linear(const Call& call, Activation activation) {
  const View& weight = call.operands[operand::kLinearWeight];
  launch_product(call, weight && call.step.integer("transposed") != 0 ? weight.transposed({1, 0}) : weight,
                 call.operands[operand::kLinearBias], activation);
}

bool try_fused_product(const Call& call) {
  if (!call.step.weight) return false;
  const Fusion fusion = call.dispatcher.fusion_for(sizes_of(call.step, call.operands[0]));
  const bool suits = fusion == Fusion::kFewRows || (fusion == Fusion::kChain && call.out().hold);
  if (!suits || !call.operands[0].hold) return false;
  Product(call).launch_fused(call);
  return true;
}

bool leaves_work_to(const Program& program, const Call& call, const Step& norm) {
  const Step& product = call.step;
  if (product.op != Op::kLinear || !product.weight || norm.op != Op::kNorm) return false;
  const auto slot = [&](int index) -> const Slot& { return program.slots[index]; };
  const auto is_constant = [&](int index) {
    return norm.operands[index] == kNoSlot || slot(norm.operands[index]).constant;
  };
  const auto is_output = [&](int index) { return slot(index).output >= 0; };
  const int result = product.outputs[0];
  const DType terms = norm.precision.computed, out = norm.precision.stored, own = product.precision.computed;
  const bool has_one_type = (out == own || out == DType::kFloat32) && (terms == out || terms == DType::kFloat32);
  const bool is_term = norm.operands[operand::kNormX] == result || norm.operands[operand::kNormResidual] == result;
  if (!is_term || !has_one_type || !is_constant(operand::kNormScale) || !is_constant(operand::kNormBias) ||
      std::ranges::any_of(norm.outputs, is_output) || slot(result).guarded_output >= 0) {
    return false;
  }
  const FusedProduct sizes = sizes_of(product, call.operands[0]);
  return call.dispatcher.fusion_for(sizes) != Fusion::kNone && may_fuse_norm(call.dispatcher.context(), sizes);
}

void launch_product_and_norm(const Call& call) {
  Product product(*call.earlier);
  product.take_in_norm(call);
  product.launch_fused(call);
}

std::optional<Columns> heads_in_last_product(const Call& call) {
  const View& x = call.operands[0];
  const LinearProblem* product = call.dispatcher.last_product();
  if (product == nullptr || product->out.row_stride == 0 || !x || x.rank() < 3 || x.elements() == 0) return {};
  const int64_t width = x.shape.end()[-2] * x.shape.back();
  const int64_t first = (x.data - static_cast<char*>(product->out.data)) / size_of(x.dtype);
  if (x.dtype != product->out_dtype || x.dtype != call.step.precision.stored || first < 0 ||
      first + width > product->columns || x.elements() != product->rows * width) {
    return {};
  }
  const std::optional<View> rows = x.reshaped({product->rows, width});
  if (!rows || rows->strides[1] != 1 || (product->rows > 1 && rows->strides[0] != product->out.row_stride)) return {};
  return Columns{static_cast<int32_t>(first), static_cast<int32_t>(first + width)};
}

bool try_rotating_product(const Call& call, Columns columns) {
  const View &x = call.operands[operand::kRotaryX], &cos = call.operands[operand::kCosines];
  const View& sin = call.operands[operand::kSines];
  const auto is_table = [](const View& table) {
    return table.dtype == DType::kFloat32 && table.is_dense() && table.hold && table.elements() <= INT32_MAX &&
           reinterpret_cast<intptr_t>(table.data) % cuda::kPacketBytes == 0;
  };
  const int64_t pairs = cos.shape.back();
  if (call.step.integer("interleaved") != 0 || !is_table(cos) || !is_table(sin) || x.shape.back() != 2 * pairs)
    return false;
  // The tables may repeat, but only along the first axes.
  const auto varying = std::ranges::find_if(cos.shape, [](int64_t each) { return each != 1; });
  if (!std::equal(varying, std::max(varying, cos.shape.end() - 1), x.shape.begin() + (varying - cos.shape.begin())))
    return false;
  return call.dispatcher.try_rotate_last(
      columns.first, {reinterpret_cast<const float*>(cos.data), reinterpret_cast<const float*>(sin.data),
                      static_cast<int32_t>(cos.elements() / pairs), static_cast<int32_t>(pairs), columns.end});
}

bool try_normalizing_product(const Program& program, const Call& call, Columns columns) {
  const Step& step = call.step;
  const View& scale = call.operands[operand::kNormScale];
  if (step.integer("kind") != SERRATE_NORM_RMS || call.operands[operand::kNormResidual] ||
      call.operands[operand::kNormBias] || !scale || !program.slots[step.operands[operand::kNormScale]].constant ||
      !scale.is_dense()) {
    return false;
  }
  return call.dispatcher.try_normalize_last(
      columns.first, static_cast<int32_t>(call.operands[operand::kNormX].shape.back()),
      {scale.data, scale.dtype, columns.end, static_cast<float>(step.number("epsilon"))});
}

}  // namespace serrate::graph
