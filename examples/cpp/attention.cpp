// Causal attention over three packed sequences, with smart pointers for the handles and exceptions for the errors.
#include <serrate/serrate.h>

#include <cmath>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <vector>

namespace {

constexpr int kTokens = 8;
constexpr int kHeads = 2;
constexpr int kDim = 4;
constexpr int kWidth = kHeads * kDim;

template <class Handle>
using Owned = std::unique_ptr<Handle, void (*)(Handle*)>;

void check(serrate_error* error) {
  const Owned<serrate_error> owned(error, serrate_error_destroy);
  if (owned) throw std::runtime_error(serrate_error_message(error));
}

// The default device, and the buffers made on it.
class Device {
 public:
  Device() {
    serrate_context* context = nullptr;
    check(serrate_context_create(nullptr, &context));
    context_.reset(context);
  }

  serrate_context* context() const { return context_.get(); }

  void* allocate(int64_t bytes) {
    serrate_buffer* buffer = nullptr;
    check(serrate_buffer_create(context(), bytes, &buffer));
    buffers_.push_back({buffer, serrate_buffer_destroy});
    return serrate_buffer_address(buffer);
  }

  template <class T>
  void* upload(const std::vector<T>& values) {
    const auto bytes = static_cast<int64_t>(values.size() * sizeof(T));
    void* address = allocate(bytes);
    check(serrate_copy_to_device(context(), address, values.data(), bytes, nullptr));
    return address;
  }

 private:
  Owned<serrate_context> context_{nullptr, serrate_context_destroy};
  std::vector<Owned<serrate_buffer>> buffers_;
};

std::vector<float> attend(Device& device, const std::vector<float>& q, const std::vector<float>& k,
                          const std::vector<float>& v, const std::vector<int32_t>& offsets) {
  const int64_t shape[] = {offsets.back(), kHeads, kDim};
  const auto offset_count = static_cast<int64_t>(offsets.size());
  const auto out_bytes = static_cast<int64_t>(q.size() * sizeof(float));
  void* device_out = device.allocate(out_bytes);

  serrate_attention_args args{};
  args.struct_size = sizeof args;
  args.q = serrate_dense_tensor(device.upload(q), SERRATE_DTYPE_FLOAT32, 3, shape);
  args.k = serrate_dense_tensor(device.upload(k), SERRATE_DTYPE_FLOAT32, 3, shape);
  args.v = serrate_dense_tensor(device.upload(v), SERRATE_DTYPE_FLOAT32, 3, shape);
  args.out = serrate_dense_tensor(device_out, SERRATE_DTYPE_FLOAT32, 3, shape);
  args.q_offsets = serrate_dense_tensor(device.upload(offsets), SERRATE_DTYPE_INT32, 1, &offset_count);
  args.causal = 1;

  int64_t bytes = 0;
  check(serrate_attention_workspace_size(device.context(), &args, &bytes));
  check(serrate_attention(device.context(), &args, device.allocate(bytes), bytes, nullptr));
  std::vector<float> out(q.size());
  check(serrate_copy_to_host(device.context(), out.data(), device_out, out_bytes, nullptr));
  check(serrate_context_poll_error(device.context()));
  return out;
}

}  // namespace

int main() try {
  std::vector<float> q, k, v;
  for (int i = 0; i < kTokens * kWidth; ++i) {
    q.push_back(static_cast<float>(std::sin(i)));
    k.push_back(static_cast<float>(std::cos(2 * i)));
    v.push_back(static_cast<float>(std::sin(3 * i + 1)));
  }
  Device device;
  const std::vector<float> out = attend(device, q, k, v, {0, 3, 3, kTokens});
  for (int token = 0; token < kTokens; ++token) {
    std::printf("token %d:", token);
    for (int i = 0; i < kWidth; ++i) std::printf(" %.5f", out[token * kWidth + i]);
    std::printf("\n");
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
