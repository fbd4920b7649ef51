// The CPU's own conversions and exponential, seen through the operations that add least to them.
#include <cmath>

#include "serrate/jagged.h"
#include "support/harness.hpp"

namespace {

using namespace harness;

Array every_value(int32_t dtype, int64_t width) {
  constexpr int64_t kValues = 1 << 16;
  Array array = filled(dtype, {(kValues + width - 1) / width, width});
  for (int64_t i = 0; i < kValues; ++i) {
    const auto bits = static_cast<uint16_t>(i);
    array[i] = decode(dtype, &bits);
  }
  return array;
}

Array times(const Backend& backend, const Array& x, double factor) {
  const Layout gapped{strides_for(x.shape, 1)};
  const DeviceTensor left = input(backend, x, gapped);
  const DeviceTensor right = input(backend, filled(x.dtype, x.shape, factor));
  const DeviceTensor offsets = input(backend, vector_of(kInt32, {0, x.shape[0]}));
  const DeviceTensor out = output(backend, x.dtype, x.shape, gapped);
  const serrate_jagged_elementwise_args args{.struct_size = sizeof args,
                                             .x = left,
                                             .y = right,
                                             .offsets = offsets,
                                             .out = out,
                                             .status = {},
                                             .operation = SERRATE_ELEMENTWISE_MULTIPLY,
                                             .reserved = 0,
                                             .broadcast = SERRATE_BROADCAST_NONE};
  must(run(backend, serrate_jagged_elementwise_workspace_size, serrate_jagged_elementwise, args));
  return out.read();
}

Array softmax(const Backend& backend, const Array& x) {
  const DeviceTensor values = input(backend, x);
  const DeviceTensor offsets = input(backend, vector_of(kInt32, {0, x.shape[0]}));
  const DeviceTensor out = output(backend, x.dtype, x.shape);
  const serrate_jagged_softmax_args args{
      .struct_size = sizeof args, .values = values, .offsets = offsets, .out = out, .status = {}, .max_length = 0};
  must(run(backend, serrate_jagged_softmax_workspace_size, serrate_jagged_softmax, args));
  return out.read();
}

// Whichever back ends are under test.
class Cpu {
 public:
  explicit Cpu(int32_t threads) {
    serrate_context_options options{};
    options.struct_size = sizeof options;
    options.device_type = SERRATE_DEVICE_CPU;
    options.threads = threads;
    must(serrate_context_create(&options, &backend_.context));
  }
  Cpu(const Cpu&) = delete;
  Cpu& operator=(const Cpu&) = delete;
  ~Cpu() { serrate_context_destroy(backend_.context); }

  const Backend& backend() const { return backend_; }

 private:
  Backend backend_{"cpu"};
};

}  // namespace

TEST_SUITE("cpu/arithmetic") {
  TEST_CASE("every 16-bit value is read exactly, and products round to nearest even") {
    const Cpu cpu(2);
    for (const int32_t dtype : {kFloat16, kBFloat16}) {
      // The width leaves a partial vector. The factors make ties, subnormals and overflows; float32 holds each product.
      const Array x = every_value(dtype, 37);
      for (const double factor : {1.0, 1.5, 0.5, -1.0078125, 0x1p-9}) {
        CAPTURE(dtype);
        CAPTURE(factor);
        Array wanted = x;
        for (double& value : wanted.values) value = round_to(dtype, value * factor);
        CHECK(same_bits(times(cpu.backend(), x, factor), wanted));
      }
    }
  }

  TEST_CASE("a softmax weight is within a few roundings, however small it is") {
    constexpr int64_t kPoints = 20000;
    Array x = filled(kFloat32, {2, kPoints});
    Array wanted = filled(kFloat64, x.shape);
    for (int64_t i = 0; i < kPoints; ++i) {
      x[i] = round_to(kFloat32, -110.0 * static_cast<double>(i) / kPoints);
      wanted[kPoints + i] = 1 / (1 + std::exp(x[i]));
      wanted[i] = std::exp(x[i]) * wanted[kPoints + i];
    }
    const double least_weight = std::exp(-87.0);
    CHECK(is_close(softmax(Cpu(2).backend(), x), wanted, least_weight, 0x1p-22));
  }

  TEST_CASE("a long segment's sums have the same bits with any number of threads") {
    Random random(1);
    const Array x = random.normals(kFloat32, {20000, 3});
    const Array alone = softmax(Cpu(1).backend(), x);
    for (const int32_t threads : {2, 7}) CHECK(same_bits(softmax(Cpu(threads).backend(), x), alone));
  }
}
