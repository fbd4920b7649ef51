#include "text/lane.hpp"

#include <bit>
#include <cmath>
#include <utility>

#include "cpu/threads/parallel.hpp"
#include "cuda/runtime/replay.hpp"
#include "runtime/context.hpp"
#include "runtime/transfers.hpp"
#include "text/feeds.hpp"

namespace serrate::text {
namespace {

constexpr uint64_t kLeastBufferBytes = 64 << 10;
constexpr int64_t kValuesForAThread = 32 << 10;

// Few sizes then serve every batch, so that their plans, CUDA graphs and choices of kernels are used again. Spare
// sequences cost next to nothing, and so do spare tokens while there are too few to fill the device.
RunSizes bucket_of(RunSizes sizes) {
  const auto in_steps = [](int64_t count, int64_t steps, int64_t least_step) {
    return round_up(count,
                    greater(static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(count))) / steps, least_step));
  };
  const int64_t sequences = sizes.sequences == 1 ? 1 : sizes.sequences <= 8 ? 8 : in_steps(sizes.sequences, 2, 64);
  return {sequences, in_steps(sizes.tokens, sizes.tokens <= 2048 ? 4 : 16, 16)};
}

void write_row(const float* row, const Wanted& wanted, float* to) {
  float squares = 0;
#pragma omp simd reduction(+ : squares)
  for (int64_t i = 0; i < wanted.normalized; ++i) squares += row[i] * row[i];
  const float scale = wanted.normalized == 0 ? 1 : 1 / std::max(std::sqrt(squares), 1e-12F);
#pragma omp simd
  for (int64_t i = 0; i < wanted.width; ++i) to[i] = row[i] * scale;
}

}  // namespace

Lane::~Lane() {
  try {
    const DeviceScope scope(*context_);
    trim();
    destroy_stream(*context_, stream_);
  } catch (const std::exception&) {  // The device has failed, or the process is exiting.
  }
}

void* Lane::buffer(const std::string& name, int64_t bytes) {
  Buffer& found = buffers_[name];
  if (bytes <= found.bytes) return found.memory.get();
  found = {};
  bytes = static_cast<int64_t>(std::bit_ceil(std::max(static_cast<uint64_t>(bytes), kLeastBufferBytes)));
  SERRATE_IF_CUDA (*context_) found = {cuda::allocate_mapped(bytes), bytes};
  if (!found.memory) found = allocate_buffer(context_, bytes);
  return found.memory.get();
}

void Lane::start(Batch batch, const int32_t* cancel) {
  if (stream_ == nullptr) stream_ = create_stream(*context_);
  fault_ = new (buffer("fault", sizeof(Fault))) Fault;
  const Network& network = *batch.network;
  RunSizes sizes{std::ssize(batch.sequences), batch.tokens};
  if (context_->is_cuda() && !network.pads_inside) sizes = bucket_of(sizes);
  const auto place = [&](const graph::Port& port, const graph::Integers& shape) {
    return graph::on_host(buffer(port.name, graph::count_elements(shape) * size_of(port.type.dtype)), port.type.dtype,
                          shape);
  };
  std::vector<serrate_tensor> inputs;
  inputs.reserve(network.model->inputs().size());
  for (const graph::Port& port : network.model->inputs()) {
    inputs.push_back(place(port, {size_of_input(port.name, sizes)}));
    fill_input(port.name, batch, {inputs.back(), port.name.c_str()});
  }
  const serrate_tensor output =
      place(network.model->outputs()[0], {network.gives_tokens ? sizes.tokens : sizes.sequences, network.width});
  results_ = static_cast<const float*>(Tensor(output, "").data());
  batch_ = std::move(batch);
  network.model->run(inputs, {&output, 1}, {cancel, stream_, fault_});
}

void Lane::finish() {
  synchronize_stream(*context_, stream_);
  const Batch batch = *std::exchange(batch_, std::nullopt);
  if (*fault_) throw_fault(*fault_);
  const Network& network = *batch.network;
  std::vector<int64_t> first_rows{0};
  for (const Sequence& each : batch.sequences) {
    first_rows.push_back(first_rows.back() + (network.gives_tokens ? std::ssize(each.ids) : 1));
  }
  const int64_t count = std::ssize(batch.sequences),
                parts = lesser(count, ceil_div(first_rows.back() * network.width, kValuesForAThread));
  cpu::parallel_for(host_side(context_), parts, [&](int64_t part, int) {
    for (int64_t i = count * part / parts; i < count * (part + 1) / parts; ++i) {
      const Sequence& sequence = batch.sequences[i];
      for (int64_t row = 0; row < first_rows[i + 1] - first_rows[i]; ++row) {
        write_row(results_ + (first_rows[i] + row) * network.width, *sequence.wanted,
                  sequence.result + row * network.width);
      }
    }
  });
}

void Lane::abandon() noexcept {
  try {
    if (std::exchange(batch_, std::nullopt)) synchronize_stream(*context_, stream_);
  } catch (const std::exception&) {  // A failed device shows in the next call on it.
  }
}

}  // namespace serrate::text
