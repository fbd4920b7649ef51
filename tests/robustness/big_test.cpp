// Each tensor of every operation in turn, spread over 9 GB. A GPU needs that much; the CPU takes only the pages in use.
#include <sys/mman.h>

#include <cstdio>

#include "robustness/operations.hpp"
#include "serrate/memory.h"

using namespace robustness;

namespace {

// Past 2^32 elements of a 16-bit type, and 2^31 of float32.
constexpr int64_t kReach = (int64_t{1} << 33) + (int64_t{1} << 29);
constexpr int64_t kRoom = kReach + (int64_t{1} << 26);
// Each entry is a copy of its own.
constexpr int64_t kMostEntries = 1000;
// Addresses and strides keep their remainders by this, so that the same kernels run.
constexpr int64_t kAlignment = 256;

std::shared_ptr<char> map_room() {
  void* const pages = mmap(nullptr, kRoom, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(pages != MAP_FAILED);
  madvise(pages, kRoom, MADV_NOHUGEPAGE);
  return {static_cast<char*>(pages), [](char* first) { munmap(first, kRoom); }};
}

// The axis of the largest stride, whose entries lie apart; -1 if there is no such axis to spread.
int outermost_axis(const serrate_tensor& tensor) {
  int outermost = -1;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] > 1 && (outermost < 0 || tensor.strides[axis] > tensor.strides[outermost])) outermost = axis;
  }
  return outermost >= 0 && tensor.shape[outermost] <= kMostEntries ? outermost : -1;
}

void copy_entries(const Backend& backend, const serrate_tensor& to, const serrate_tensor& from, int axis) {
  for (int64_t i = 0; i < from.shape[axis]; ++i) {
    const serrate_tensor entry = slice(from, axis, i, i + 1);
    // NOLINTBEGIN(performance-no-int-to-ptr)
    must(serrate_copy_on_device(backend.context, reinterpret_cast<void*>(slice(to, axis, i, i + 1).address),
                                reinterpret_cast<void*>(entry.address), span_bytes(entry), backend.stream));
    // NOLINTEND(performance-no-int-to-ptr)
  }
}

// Makes the call with one tensor moved to `room`, and brings its contents back.
Outcome complete_spread(const Target& target, const serrate_tensor& near, int axis, const char* room) {
  serrate_tensor far = near;
  far.address = reinterpret_cast<intptr_t>(room) + near.address % kAlignment;
  const int64_t stride = kReach / dtype_bytes(near.dtype) / (near.shape[axis] - 1);
  far.strides[axis] = (stride / kAlignment - 1) * kAlignment + near.strides[axis] % kAlignment;
  Invocation call = target.call;
  for (const Field& field : target.fields) {
    if (std::memcmp(&field.tensor, &near, sizeof near) == 0) call = call.with_tensor_at(field.offset, far);
  }
  copy_entries(target.backend, far, near, axis);
  Outcome outcome = call.complete(target.backend);
  if (outcome.code == SERRATE_ERROR_DEVICE) must(outcome);
  copy_entries(target.backend, near, far, axis);
  return outcome;
}

}  // namespace

TEST_SUITE("robustness/big") {
  TEST_CASE("a tensor that reaches past 2^31 elements gives the same results, unless it must be contiguous") {
    const std::vector<Backend> gpus = gpu_backends();
    const std::shared_ptr<char> gpu_room = gpus.empty() ? nullptr : allocate(gpus.front(), kRoom);
    int64_t calls = 0, refusals = 0;
    before_every_operation(2, [&](const Target& target, Random&) {
      const Snapshot before(target);
      must(target.call.complete(target.backend));
      const Results compact(target);
      for (const Field& field : target.fields) {
        const int axis = outermost_axis(field.tensor);
        if (axis < 0) continue;
        INFO(field.name, " of shape ", list_text(shape_of(field.tensor)), ", along axis ", axis);
        before.restore();
        const std::shared_ptr<char> room = target.backend.is_gpu ? gpu_room : map_room();
        const Outcome outcome = complete_spread(target, field.tensor, axis, room.get());
        ++calls;
        if (outcome.code == SERRATE_OK) {
          CHECK(compact.recur(kRoundings));
        } else {
          ++refusals;
          CHECK(fails_with(outcome, SERRATE_ERROR_UNSUPPORTED, "must be contiguous"));
        }
      }
      before.restore();
    });
    CHECK(4 * refusals < calls);
    std::printf("[serrate] %ld calls with a spread tensor, %ld of them refused\n", calls, refusals);
  }
}
