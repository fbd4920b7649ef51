// More than 2^32 elements. It takes about 17 GB of the GPU's memory.
#include <algorithm>

#include "norm/case.hpp"
#include "serrate/memory.h"
#include "serrate/round.h"

namespace norm_tests {
namespace {

constexpr int64_t kWidth = 1024;
constexpr int64_t kRows = (int64_t{1} << 22) + 1;
// No power of two, so an index that wraps reads another row.
constexpr int64_t kPeriod = 7;
constexpr int64_t kRowBytes = 2 * kWidth;

class BigRows {
 public:
  explicit BigRows(const Backend& backend) : backend_(backend), memory_(allocate(backend, kRows * kRowBytes)) {
    must(serrate_fill(backend.context, memory_.get(), 0xFF, kRows * kRowBytes, backend.stream));
  }

  serrate_tensor raw() const { return serrate_dense_tensor(memory_.get(), kFloat16, 2, Sizes{kRows, kWidth}.data()); }

  void repeat(const Array& period) const {
    must(serrate_copy_on_device(backend_.context, memory_.get(), input(backend_, period).data(), kPeriod * kRowBytes,
                                backend_.stream));
    for (int64_t done = kPeriod; done < kRows; done *= 2) {
      must(serrate_copy_on_device(backend_.context, memory_.get() + done * kRowBytes, memory_.get(),
                                  std::min(done, kRows - done) * kRowBytes, backend_.stream));
    }
  }

  Array last_row() const {
    const DeviceTensor row = output(backend_, kFloat16, {1, kWidth});
    must(serrate_copy_on_device(backend_.context, row.data(), memory_.get() + (kRows - 1) * kRowBytes, kRowBytes,
                                backend_.stream));
    return row.read();
  }

 private:
  Backend backend_;
  std::shared_ptr<char> memory_;
};

}  // namespace

TEST_SUITE("norm/big") {
  TEST_CASE("the last row equals that row alone" * needs_gpu()) {
    const Backend backend = gpu_backends().front();
    const Array period = Random(1).normals(kFloat16, {kPeriod, kWidth});
    const DeviceTensor row = input(backend, rows_of(period, (kRows - 1) % kPeriod, (kRows - 1) % kPeriod + 1));
    const DeviceTensor alone = output(backend, kFloat16, {1, kWidth});
    const DeviceTensor one = input(backend, filled(kFloat32, {1}, 1));
    const BigRows x(backend);
    const BigRows out(backend);
    x.repeat(period);
    const auto check = [&](const auto& operation) {
      operation(x.raw(), out.raw());
      operation(row, alone);
      CHECK(same_bits(out.last_row(), alone.read()));
    };
    check([&](serrate_tensor from, serrate_tensor to) {
      must(run_norm(backend, {.struct_size = sizeof(serrate_norm_args), .x = from, .out = to}));
    });
    check([&](serrate_tensor from, serrate_tensor to) {
      serrate_tensor ones = one;
      ones.shape[0] = from.shape[0];
      ones.strides[0] = 0;
      must(run_backward(backend, {.struct_size = sizeof(serrate_norm_backward_args),
                                  .grad_out = from,
                                  .x = from,
                                  .mean = ones,
                                  .variance = ones,
                                  .grad_x = to,
                                  .epsilon = 1}));
    });
    check([&](serrate_tensor from, serrate_tensor to) {
      must(run(backend, serrate_round_workspace_size, serrate_round,
               serrate_round_args{sizeof(serrate_round_args), from, to, 1}));
    });
  }
}

}  // namespace norm_tests
