#include "graph/packed_inputs.hpp"

#include <algorithm>
#include <numeric>

#include "core/require.hpp"
#include "runtime/memory.hpp"

namespace serrate::graph {
namespace {

bool is_on_host(const Context& context, const Tensor& tensor) {
  const int32_t device = tensor.raw().device_type;
  return device == SERRATE_DEVICE_CPU || (device == SERRATE_DEVICE_DEFAULT && !context.is_cuda());
}

// A vector of int32 or int64 as int64, on the host.
Constant read_indices(const Context& context, const Tensor& tensor, void* stream) {
  require_supported(tensor.is_contiguous(), "{} must have no gaps", tensor.name());
  require(tensor.elements() == 0 || tensor.data() != nullptr, "{} has a null address", tensor.name());
  Constant given(tensor.dtype(), {tensor.elements()}), wide(DType::kInt64, given.shape());
  if (is_on_host(context, tensor)) {
    std::copy_n(static_cast<const char*>(tensor.data()), given.bytes(), static_cast<char*>(given.mutable_data()));
  } else {
    require(context.is_cuda(), "{} is on a GPU; it must be on the model's device or the host", tensor.name());
    copy_bytes(context, given.mutable_data(), tensor.data(), given.bytes(), cuda::Copy::kToHost, stream);
  }
  if (given.dtype() == DType::kInt64) return given;
  std::copy_n(static_cast<const int32_t*>(given.data()), given.elements(), static_cast<int64_t*>(wide.mutable_data()));
  return wide;
}

int64_t find_longest(std::span<const int64_t> bounds) {
  int64_t longest = 0;
  for (size_t i = 0; i < bounds.size(); ++i) {
    if (i == 0 ? bounds[i] != 0 : bounds[i] < bounds[i - 1]) {
      fail(SERRATE_ERROR_FAULT, "offsets[{}] is {}; offsets must start at 0 and not decrease", i, bounds[i]);
    }
    if (i > 0) longest = std::max(longest, bounds[i] - bounds[i - 1]);
  }
  return longest;
}

}  // namespace

std::vector<Constant> complete_packed_inputs(const Model& padded, size_t mask_input, const Tensor& offsets,
                                             std::vector<serrate_tensor>& inputs, void* stream) {
  const std::vector<Port>& ports = padded.inputs();
  const Port& mask = ports[mask_input];
  require(inputs.size() == ports.size(), "input_count is {}; the model has {}", inputs.size(), ports.size());
  require(inputs[mask_input].dtype == SERRATE_DTYPE_NONE, "input '{}' is given; the offsets take its place", mask.name);
  offsets.require_present().require_dtype({DType::kInt32, DType::kInt64}).require_rank(1, 1, "[batch + 1]");
  require(offsets.size(0) > 0, "offsets is empty; it must have an entry more than there are sequences");
  const Constant read = read_indices(padded.context(), offsets, stream);
  const std::span bounds(static_cast<const int64_t*>(read.data()), read.elements());
  const int64_t batch = std::ssize(bounds) - 1, longest = find_longest(bounds);
  const int64_t length = mask.type.shape[1].is_constant() ? mask.type.shape[1].constant() : longest;
  require(longest <= length, "a sequence has {} tokens; the model takes at most {}", longest, length);
  require_supported(length < INT32_MAX / std::max<int64_t>(batch, 1),
                    "there are {} sequences of up to {} tokens; the product must be below 2^31", batch, length);

  std::vector<Constant> made;
  const auto keep = [&](Constant constant) {
    const Constant& kept = made.emplace_back(std::move(constant));
    return on_host(kept.data(), kept.dtype(), kept.shape());
  };
  for (size_t i = 0; i < ports.size(); ++i) {
    const Tensor given(inputs[i], ports[i].name.c_str());
    const Shape& shape = ports[i].type.shape;
    if (!given || given.rank() == 0 || given.rank() + 1 != std::ssize(shape)) continue;
    require(given.size(0) == bounds.back(), "input '{}' has {} tokens, and the offsets end at {}", given.name(),
            given.size(0), bounds.back());
    // A tokenizer gives int32, and exporters write int64.
    if (given.rank() == 1 && given.dtype() == DType::kInt32 && ports[i].type.dtype == DType::kInt64) {
      inputs[i] = keep(read_indices(padded.context(), given, stream));
    }
  }
  Constant places(DType::kInt32, {bounds.back()});
  auto* place = static_cast<int32_t*>(places.mutable_data());
  for (int64_t i = 0; i < batch; ++i)
    std::iota(place + bounds[i], place + bounds[i + 1], static_cast<int32_t>(i * length));
  inputs[mask_input] = keep(Constant::of_integers(DType::kInt32, read.shape(), bounds));
  inputs.push_back(keep(std::move(places)));
  inputs.push_back(keep(Constant::of_integers(DType::kInt32, {2}, Integers{batch, length})));
  return made;
}

}  // namespace serrate::graph
