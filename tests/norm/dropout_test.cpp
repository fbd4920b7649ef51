#include "core/math/dropout.hpp"

#include <algorithm>

#include "norm/case.hpp"
#include "support/graph.hpp"

namespace norm_tests {
namespace {

// What dropout makes of ones.
Array dropped_ones(const Backend& backend, const Sizes& shape, serrate_norm_args args) {
  const DeviceTensor x = input(backend, filled(kFloat32, shape, 1));
  const DeviceTensor out = output(backend, kFloat32, shape);
  const DeviceTensor sum = output(backend, kFloat32, shape);
  args.struct_size = sizeof args;
  args.x = x;
  args.out = out;
  args.sum = sum;
  must(run_norm(backend, args));
  return sum.read();
}

Array mask_of(const Sizes& shape, double rate, int64_t seed, int64_t offset, double kept) {
  Array mask = filled(kFloat32, shape);
  for (int64_t i = 0; i < mask.size(); ++i) mask[i] = is_kept(rate, seed, offset, i) ? kept : 0;
  return mask;
}

}  // namespace

TEST_SUITE("norm/dropout") {
  TEST_CASE("the generator gives Philox4x32-10's published answers") {
    const auto words = [](const serrate::RandomBlock& block) { return Sizes(block.words, block.words + 4); };
    CHECK(words(serrate::philox(0, 0, 0)) == Sizes{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
    CHECK(words(serrate::philox(0x299f31d0a4093822, 0x85a308d3243f6a88, 0x0370734413198a2e)) ==
          Sizes{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
  }

  TEST_CASE("positions do not wrap") {
    const serrate::Dropout dropout{.seed = 7, .offset = 9, .threshold = 1 << 15};
    for (const int power : {31, 32, 35, 62}) {
      const uint64_t position = (uint64_t{1} << power) - 11;
      const uint32_t kept = dropout.kept(position, 24);
      for (int i = 0; i < 24; ++i) CHECK(((kept >> i & 1) != 0) == is_kept(0.5, 7, 9, position + i));
    }
  }

  TEST_CASE("every back end and layout draws the same mask, forward and backward") {
    for (const int64_t width : {5, 64, 1001, 30000}) {
      for (const Placement placement : kPlacements) {
        const Case test{.dtype = width == 64 ? kFloat32 : kFloat16,
                        .shape = {2, 2 + 900 / width, width},
                        .residual = true,
                        .x_bias = true,
                        .sum = true,
                        .dropout_rate = 0.25,
                        .placement = placement};
        check_forward(test);
        check_backward(test);
      }
    }
  }

  TEST_CASE("the share dropped is the rate") {
    for (const Backend& backend : backends()) {
      const Array sum = dropped_ones(backend, {400, 1000}, {.dropout_rate = 0.1});
      CHECK(std::count(sum.values.begin(), sum.values.end(), 0.0) == doctest::Approx(40000).epsilon(0.02));
    }
  }

  TEST_CASE("both modes scale as Paddle's do") {
    constexpr int32_t kDownscale = SERRATE_DROPOUT_DOWNSCALE_IN_INFERENCE;
    const Sizes shape = {3, 50};
    for (const Backend& backend : backends()) {
      const auto result = [&](double rate, int32_t mode, int32_t inference) {
        return dropped_ones(backend, shape,
                            {.dropout_rate = rate, .dropout_mode = mode, .dropout_inference = inference});
      };
      CHECK(same_bits(result(0.75, 0, 0), mask_of(shape, 0.75, 0, 0, 4)));
      CHECK(same_bits(result(0.75, 0, 1), filled(kFloat32, shape, 1)));
      CHECK(same_bits(result(0.75, kDownscale, 0), mask_of(shape, 0.75, 0, 0, 1)));
      CHECK(same_bits(result(0.75, kDownscale, 1), filled(kFloat32, shape, 0.25)));
      CHECK(same_bits(result(1, 0, 0), filled(kFloat32, shape, 0)));
    }
  }

  TEST_CASE("the state is added to the seed and the offset") {
    for (const Backend& backend : backends()) {
      const DeviceTensor state = input(backend, vector_of(kInt64, {10, -3}));
      const Array sum = dropped_ones(
          backend, {3, 50}, {.dropout_state = state, .dropout_rate = 0.5, .dropout_seed = 1, .dropout_offset = 2});
      CHECK(same_bits(sum, mask_of({3, 50}, 0.5, 11, -1, 2)));
    }
  }

  TEST_CASE("a replayed graph draws from the state as it then is" * needs_gpu()) {
    const Sizes shape = {2, 40000};
    for (const Backend& backend : gpu_backends()) {
      const DeviceTensor x = input(backend, filled(kFloat32, shape, 1));
      const DeviceTensor state = input(backend, vector_of(kInt64, {0, 0}));
      const DeviceTensor out = output(backend, kFloat32, shape);
      const DeviceTensor sum = output(backend, kFloat32, shape);
      const serrate_norm_args args{
          .struct_size = sizeof args, .x = x, .out = out, .sum = sum, .dropout_state = state, .dropout_rate = 0.5};
      int64_t bytes = 0;
      must(serrate_norm_workspace_size(backend.context, &args, &bytes));
      const DeviceTensor workspace = workspace_of(backend, bytes);
      const Graph graph(backend,
                        [&] { must(serrate_norm(backend.context, &args, workspace.data(), bytes, backend.stream)); });
      for (const int64_t offset : {1, 2}) {
        state.write(vector_of(kInt64, {5, offset}));
        REQUIRE(succeeds(graph.replay()));
        CHECK(same_bits(sum.read(), mask_of(shape, 0.5, 5, offset, 2)));
      }
    }
  }
}

}  // namespace norm_tests
