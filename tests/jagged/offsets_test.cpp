#include "jagged/operations.hpp"

namespace jagged {
namespace {

struct Result {
  Outcome outcome;
  Array offsets;
};

Result from_lengths(const Backend& backend, const Array& lengths, int32_t dtype, int64_t gap = 0) {
  Sizes shape = lengths.shape;
  ++shape.back();
  const DeviceTensor in = input(backend, lengths, {strides_for(lengths.shape, gap)});
  const DeviceTensor out = output(backend, dtype, shape, {strides_for(shape, gap)});
  const serrate_lengths_to_offsets_args args{.struct_size = sizeof args, .lengths = in, .offsets = out};
  return {run(backend, serrate_lengths_to_offsets_workspace_size, serrate_lengths_to_offsets, args), out.read()};
}

TEST_SUITE("jagged/offsets") {
  TEST_CASE("lengths become running sums") {
    Random random(1);
    for (const int64_t count : {0, 1, 4096, 4097, 8193, 300000}) {
      const Sizes lengths = random.lengths(count, 0, 50);
      for (const Backend& backend : backends()) {
        CAPTURE(backend.name);
        CAPTURE(count);
        const int32_t dtype = random.pick({kInt32, kInt64});
        const Result result = from_lengths(backend, vector_of(random.pick({kInt32, kInt64}), lengths), dtype);
        CHECK(succeeds(result.outcome));
        CHECK(same_bits(result.offsets, vector_of(dtype, offsets_of(lengths))));
      }
    }
  }

  TEST_CASE("each list has its own sums") {
    Random random(2);
    for (const Sizes& shape : {Sizes{0, 3}, Sizes{3, 0}, Sizes{3, 20000}, Sizes{1000, 5}}) {
      const Array lengths = random.integers(kInt32, shape, 0, 9);
      Array wanted = filled(kInt64, {shape[0], shape[1] + 1});
      for (int64_t i = 0; i < lengths.size(); ++i) wanted[i + i / shape[1] + 1] = wanted[i + i / shape[1]] + lengths[i];
      for (const Backend& backend : backends()) {
        CAPTURE(backend.name);
        const Result result = from_lengths(backend, lengths, kInt64, 3);
        CHECK(succeeds(result.outcome));
        CHECK(same_bits(result.offsets, wanted));
      }
    }
  }

  TEST_CASE("the first negative length, or a total that does not fit, is a fault") {
    Sizes lengths(30000, 1);
    lengths[17000] = -4;
    lengths[17001] = lengths[29000] = -1;
    const Array large = vector_of(kInt32, {INT32_MAX - 1, 1, 1, 1});
    const int64_t half = int64_t{1} << 62;
    for (const Backend& backend : backends()) {
      CAPTURE(backend.name);
      const auto faults = [&](const Array& in, int32_t dtype, const char* part) {
        return fails_with(from_lengths(backend, in, dtype).outcome, SERRATE_ERROR_FAULT, part);
      };
      CHECK(faults(vector_of(kInt64, lengths), kInt64, "lengths_to_offsets: lengths[17000] is -4"));
      CHECK(faults(large, kInt32, "entry 3 of the offsets is too large"));
      CHECK(faults(vector_of(kInt64, {half, half, half, half, 1}), kInt64, "entry 2 of the offsets is too large"));
      CHECK(from_lengths(backend, large, kInt64).offsets[4] == 2147483649.0);
    }
  }

  TEST_CASE("a mask's counts become offsets") {
    Random random(3);
    for (const Sizes& shape : {Sizes{0, 5}, Sizes{4, 0}, Sizes{7, 64}, Sizes{5, 1001}, Sizes{20000, 3}}) {
      const Array mask = random.integers(random.pick({kUInt8, kInt32, kInt64}), shape, 0, 2);
      Sizes counts(static_cast<size_t>(shape[0]));
      for (int64_t i = 0; i < mask.size(); ++i) counts.data()[i / shape[1]] += mask[i] != 0 ? 1 : 0;
      for (const Backend& backend : backends()) {
        CAPTURE(backend.name);
        const DeviceTensor in = input(backend, mask, {strides_for(shape, 1, {1, 0})});
        const DeviceTensor out = output(backend, kInt32, {shape[0] + 1});
        const serrate_mask_to_offsets_args args{.struct_size = sizeof args, .mask = in, .offsets = out};
        REQUIRE(succeeds(run(backend, serrate_mask_to_offsets_workspace_size, serrate_mask_to_offsets, args)));
        CHECK(same_bits(out.read(), vector_of(kInt32, offsets_of(counts))));
      }
    }
  }
}

}  // namespace
}  // namespace jagged
