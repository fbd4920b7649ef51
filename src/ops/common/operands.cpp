#include "ops/common/operands.hpp"

#include "core/require.hpp"
#include "runtime/memory.hpp"

namespace serrate {
namespace {

std::string device_text(int32_t type, int32_t index) {
  if (type == SERRATE_DEVICE_CPU) return "the CPU";
  return type == SERRATE_DEVICE_CUDA ? fmt::format("CUDA device {}", index) : fmt::format("device type {}", type);
}

void require_on_device(const Tensor& tensor, const serrate_device_info& device) {
  const serrate_tensor& raw = tensor.raw();
  if (raw.device_type == SERRATE_DEVICE_DEFAULT) return;
  if (raw.device_type == device.device_type &&
      (raw.device_type == SERRATE_DEVICE_CPU || raw.device_index == device.device_index)) {
    return;
  }
  fail(SERRATE_ERROR_INVALID_ARGUMENT, "{} is on {}; the context is on {}", tensor.name(),
       device_text(raw.device_type, raw.device_index), device_text(device.device_type, device.device_index));
}

// CPU kernels work out where a row would start before they see that it is empty, which is undefined for null.
serrate_tensor with_some_address(serrate_tensor empty) {
  alignas(Arena::kAlignment) static char never_used;
  empty.address = reinterpret_cast<intptr_t>(&never_used);
  return empty;
}

}  // namespace

const Tensor& Operands::add(const serrate_tensor& raw, const char* name, bool is_output, const Tensor* in_place) {
  Entry& entry = *new (&entries_.at(count_)) Entry{Tensor(raw, name), is_output, in_place};
  ++count_;
  if (entry.tensor && entry.tensor.elements() == 0 && raw.address == 0 && !context_.is_cuda()) {
    entry.tensor = Tensor(with_some_address(raw), name);
  }
  if (entry.tensor) require_on_device(entry.tensor, context_.device);
  return entry.tensor;
}

const Tensor& Operands::input(const serrate_tensor& raw, const char* name) { return add(raw, name, false, nullptr); }

const Tensor& Operands::output(const serrate_tensor& raw, const char* name, const Tensor* in_place) {
  const Tensor& tensor = add(raw, name, true, in_place);
  require(!overlaps_itself(tensor), "{} has strides that may put two elements at one address; an output must not",
          name);
  return tensor;
}

void Operands::report_to(int64_t operation, const serrate_tensor& status) {
  faults_.operation = operation;
  if (const Tensor& tensor = output(status, "status")) {
    tensor.require_dtype({DType::kInt64}).require_shape({SERRATE_STATUS_SIZE}, "[SERRATE_STATUS_SIZE]");
    faults_.record = static_cast<Fault*>(tensor.require_contiguous_rows().data());
  }
}

void Operands::require_apart(const Entry& output) const {
  for (int i = 0; i < count_; ++i) {
    const Tensor& other = entries_[i].tensor;
    if (&other == &output.tensor || !overlap(output.tensor, other)) continue;
    require(&other == output.in_place && same_view(output.tensor, other),
            "{} overlaps {}; an output must have memory of its own", output.tensor.name(), other.name());
  }
}

Launch Operands::begin(const Arena& arena, void* stream) const {
  arena.require_fit();
  const int64_t workspace_bytes = arena.bytes_needed();
  const Tensor workspace(serrate_dense_tensor(arena.workspace(), SERRATE_DTYPE_UINT8, 1, &workspace_bytes),
                         "workspace");
  for (int i = 0; i < count_; ++i) {
    const Tensor& tensor = entries_[i].tensor;
    if (tensor.elements() == 0) continue;
    require(tensor.data() != nullptr, "{} has {} elements and a null address", tensor.name(), tensor.elements());
    require(!overlap(workspace, tensor), "workspace overlaps {}; it must have memory of its own", tensor.name());
  }
  for (int i = 0; i < count_; ++i) {
    if (entries_[i].is_output && entries_[i].tensor) require_apart(entries_[i]);
  }
  if (faults_.record == nullptr) return {context_, stream, {context_.fault_record, faults_.operation}};
  fill_bytes(context_, faults_.record, 0, sizeof(Fault), stream);
  return {context_, stream, faults_};
}

IndexArray index_array(const Tensor& tensor) {
  if (!tensor) return {};
  tensor.require_dtype({DType::kInt32, DType::kInt64}).require_rank(1, 1, "a vector");
  return {tensor.data(), tensor.stride(0), tensor.dtype() == DType::kInt64};
}

}  // namespace serrate
