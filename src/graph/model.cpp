#include "graph/model.hpp"

#include <algorithm>
#include <utility>

#include "core/require.hpp"
#include "graph/ir/symbols.hpp"
#include "runtime/memory.hpp"

namespace serrate::graph {
namespace {

void require_address(const Tensor& tensor) {
  require(tensor.elements() == 0 || tensor.data() != nullptr, "'{}' has a null address", tensor.name());
}

// The tensors have no gaps. So, in the order of addresses, each need only be compared with what reaches furthest.
void require_apart(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) {
  std::vector<std::pair<const Tensor*, bool>> all;
  all.reserve(inputs.size() + outputs.size());
  for (const Tensor& input : inputs) all.emplace_back(&input, false);
  for (const Tensor& output : outputs) all.emplace_back(&output, true);
  std::ranges::stable_sort(all, {}, [](const auto& each) { return each.first->raw().address; });
  const auto check = [](const Tensor* output, const Tensor* other) {
    if (output && other) require(!overlap(*output, *other), "output '{}' overlaps '{}'", output->name(), other->name());
  };
  const Tensor *input = nullptr, *output = nullptr;
  for (const auto& [tensor, is_output] : all) {
    if (tensor->span_bytes() == 0) continue;
    if (is_output) {
      check(tensor, input);
      check(tensor, std::exchange(output, tensor));
    } else {
      check(output, tensor);
      if (!input || tensor->raw().address - input->raw().address > input->span_bytes() - tensor->span_bytes()) {
        input = tensor;
      }
    }
  }
}

DType quantized_type(const serrate_model_options& options) {
  return options.int8_linears != 0 ? DType::kInt8 : options.fp8_linears != 0 ? DType::kFloat8 : DType::kNone;
}

}  // namespace

Model::Model(std::shared_ptr<const Context> context, Graph graph, const serrate_model_options& options,
             WeightLoader& loader)
    : context_(std::move(context)) {
  for (const Value* input : graph.inputs()) inputs_.push_back({input->name, input->type});
  for (const Output& output : graph.outputs()) outputs_.push_back({output.name, output.value->type});
  executor_ = std::make_unique<Executor>(context_, graph,
                                         ExecutorOptions{.dtype = static_cast<DType>(options.dtype),
                                                         .quantized = quantized_type(options),
                                                         .allow_tf32 = options.allow_tf32 != 0},
                                         loader);

  // With no output that needs them, the nodes and the weights go.
  Value* nothing = graph.add_constant(Constant(DType::kBool, {}));
  for (int i = 0; i < std::ssize(outputs_); ++i) graph.set_output(i, nothing);
  graph.tidy();
  signature_ = std::move(graph);
}

std::vector<Tensor> Model::check(Tensors given, const std::vector<Port>& ports, const char* role) const {
  require(given.size() == ports.size(), "{}_count is {}; the model has {}", role, given.size(), ports.size());
  const serrate_device_info& device = context_->device;
  std::vector<Tensor> tensors;
  tensors.reserve(given.size());
  for (size_t i = 0; i < given.size(); ++i) {
    const Tensor& tensor = tensors.emplace_back(given[i], ports[i].name.c_str());
    require(static_cast<bool>(tensor), "{} '{}' is absent", role, tensor.name());
    require(given[i].device_type == SERRATE_DEVICE_DEFAULT || given[i].device_type == SERRATE_DEVICE_CPU ||
                (given[i].device_type == device.device_type && given[i].device_index == device.device_index),
            "{} '{}' is on CUDA device {}; it must be on the model's device or the host", role, tensor.name(),
            given[i].device_index);
    require_supported(tensor.is_contiguous(), "{} '{}' must be row-major, with no gaps", role, tensor.name());
  }
  return tensors;
}

Integers Model::bind(std::span<const Tensor> inputs, void* stream) const {
  return bind_symbols(signature_, inputs, [&](const Tensor& input, int64_t index) {
    require_address(input);
    const int size = size_of(input.dtype());
    const char* address = static_cast<const char*>(input.data()) + index * size;
    Constant element(input.dtype(), {});
    if (context_->is_cuda() && input.raw().device_type != SERRATE_DEVICE_CPU) {
      copy_bytes(*context_, element.mutable_data(), address, size, cuda::Copy::kToHost, stream);
      synchronize_stream(*context_, stream);
    } else {
      std::copy_n(address, size, static_cast<char*>(element.mutable_data()));
    }
    return element.integer(0);
  });
}

void Model::size_outputs(Tensors inputs, std::span<const Port> outputs, serrate_tensor* descriptions,
                         void* stream) const {
  const Integers symbols = bind(check(inputs, inputs_, "input"), stream);
  for (const Port& output : outputs) {
    const Integers shape = evaluate(output.type.shape, symbols);
    count_elements(shape);
    *descriptions++ = serrate_dense_tensor(nullptr, static_cast<int32_t>(output.type.dtype),
                                           static_cast<int32_t>(shape.size()), shape.data());
  }
}

void Model::run(Tensors inputs, Tensors outputs, const RunOptions& options) const {
  const std::vector<Tensor> in = check(inputs, inputs_, "input"), out = check(outputs, outputs_, "output");
  Integers symbols = bind(in, options.stream);
  for (const Tensor& input : in) require_address(input);
  for (size_t i = 0; i < out.size(); ++i) {
    const Integers shape = evaluate(outputs_[i].type.shape, symbols);
    if (out[i].dtype() != outputs_[i].type.dtype ||
        !std::equal(shape.begin(), shape.end(), outputs[i].shape, outputs[i].shape + outputs[i].rank)) {
      fail(SERRATE_ERROR_INVALID_ARGUMENT, "output '{}' is {}{}; these inputs give {}", out[i].name(),
           name_of(out[i].dtype()), out[i].shape_text(), Type{outputs_[i].type.dtype, to_shape(shape)}.text());
    }
    require_address(out[i]);
  }
  require_apart(in, out);
  executor_->run(in, out, std::move(symbols), options);
}

void check_options(const serrate_model_options& options) {
  const auto dtype = static_cast<DType>(options.dtype);
  require(dtype == DType::kNone || (is_float(dtype) && dtype != DType::kFloat64),
          "dtype is {}; it must be float32, float16 or bfloat16", name_of(dtype));
  require(options.int8_linears == 0 || options.fp8_linears == 0,
          "int8_linears and fp8_linears are both set; choose one");
  require(quantized_type(options) == DType::kNone || (options.disabled_passes & SERRATE_PASS_LINEAR_FUSE) == 0,
          "{}_linears needs the pass linear_fuse, which is disabled", options.int8_linears != 0 ? "int8" : "fp8");
}

serrate_tensor on_host(const void* data, DType dtype, const Integers& shape) {
  serrate_tensor tensor =
      serrate_dense_tensor(data, static_cast<int32_t>(dtype), static_cast<int32_t>(shape.size()), shape.data());
  tensor.device_type = SERRATE_DEVICE_CPU;
  return tensor;
}

serrate_tensor describe(const Type& type) {
  serrate_tensor tensor{};
  tensor.dtype = static_cast<int32_t>(type.dtype);
  for (const Dim& size : type.shape) tensor.shape[tensor.rank++] = size.is_constant() ? size.constant() : -1;
  return tensor;
}

}  // namespace serrate::graph
