// Memory stays flat over many calls. Whatever the driver holds for a GPU also takes some of the host's heap.
#include <algorithm>
#include <cstdio>

#include "core/sample_call.hpp"
#include "robustness/encoder.hpp"
#include "robustness/shortage.hpp"

using namespace robustness;

namespace {

// The heap may grow in steps, as pools warm up; a leak grows in every period. The least block has 32 bytes.
void check_flat(const Backend& backend, int64_t calls, const std::function<void()>& call) {
  constexpr int64_t kPeriods = 10;
  Sizes growth;
  for (int64_t period = 0; period < kPeriods; ++period) {
    const int64_t before = heap_bytes();
    for (int64_t i = 0; i < calls / kPeriods; ++i) call();
    must(finish(backend));
    growth.push_back(heap_bytes() - before);
  }
  INFO(backend.name, ": the heap grew by ", list_text(growth), " bytes");
  std::ranges::sort(growth);
  CHECK(growth[kPeriods / 2] < calls / kPeriods);
}

}  // namespace

TEST_SUITE("robustness/soak") {
  TEST_CASE("100,000 calls, each with a buffer and an error") {
    for (const Backend& backend : backends()) {
      const SampleCall call(backend);
      serrate_allocator* allocator = nullptr;
      must(serrate_allocator_create(backend.context, nullptr, &allocator));
      int64_t refusals = 0;
      check_flat(backend, 100'000, [&] {
        int64_t bytes = 0;
        serrate_buffer* workspace = nullptr;
        must(serrate_attention_workspace_size(backend.context, &call.args, &bytes));
        must(serrate_allocator_allocate(allocator, bytes, backend.stream, &workspace));
        must(serrate_attention(backend.context, &call.args, serrate_buffer_address(workspace), bytes, backend.stream));
        serrate_buffer_destroy(workspace);
        refusals += Outcome(serrate_attention(backend.context, nullptr, nullptr, 0, nullptr)).code == kInvalid ? 1 : 0;
      });
      auto statistics = defaults<serrate_allocator_statistics>();
      must(serrate_allocator_describe(allocator, &statistics));
      CHECK(statistics.reserved_bytes < 2 * statistics.peak_used_bytes + 1024);
      CHECK(refusals == 100'000);
      CHECK(call.gave_the_mean());
      serrate_allocator_destroy(allocator);
    }
  }

  TEST_CASE("10,000 runs of a model at changing sizes") {
    for (const Backend& backend : backends()) {
      const Model model = make_encoder(backend);
      Random random(1);
      std::vector<EncoderRun> runs;
      for (int64_t length = 1; length <= 20; ++length)
        runs.emplace_back(backend, model, Sentences(random, {1, length}));
      const auto reserved_bytes = [&] {
        auto statistics = defaults<serrate_allocator_statistics>();
        must(serrate_model_memory_statistics(model.get(), &statistics));
        return statistics.reserved_bytes;
      };
      for (const EncoderRun& run : runs) must(run.complete());
      const int64_t warm = reserved_bytes();
      check_flat(backend, 10'000, [&] { must(runs[random.integer(0, std::ssize(runs) - 1)].enqueue()); });
      CHECK(reserved_bytes() == warm);
      CHECK(encodes(backend, model, Sentences(random)));
    }
  }
}
