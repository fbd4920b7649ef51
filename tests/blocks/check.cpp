#include "blocks/check.hpp"

#include "serving/cache.hpp"

namespace block_tests {

BlockCase random_case(Random& random, bool is_attention) {
  const bool is_padded = random.chance(0.5);
  return {.is_attention = is_attention,
          .dtype = random.pick({kFloat32, kFloat16, kBFloat16}),
          .width = random.chance(0.5) ? 8 * random.integer(4, 9) : random.integer(33, 70),
          .lengths = {random.integer(30, kSlot), random.pick({0, 1, 9}), random.integer(20, 45)},
          .is_padded = is_padded,
          .has_gaps = is_padded && random.chance(0.5),
          .pre_norm = random.chance(0.5),
          .omit_residual = random.chance(0.25),
          .is_rms = random.chance(0.3),
          .is_in_out = random.chance(0.4),
          .has_biases = random.chance(0.8),
          .rate = random.pick({0.0, 0.2}),
          .inner_rate = random.pick({0.0, 0.3}),
          .downscales = random.chance(0.3),
          .is_inference = random.chance(0.15),
          .kv_heads = random.pick({1, 2}),
          .is_gated = random.chance(0.5),
          .activation = static_cast<int32_t>(random.integer(0, 4)),
          .seed = random.bits()};
}

void check(const BlockCase& c) { check(BlockInputs(c)); }

void check(const BlockInputs& inputs) {
  const BlockCase& c = inputs.c;
  INFO(text("%s width=%ld activation=%d", dtype_name(c.dtype), c.width, c.activation));
  const Arrays exact = reference(inputs, kFloat64);
  const Arrays plain = reference(inputs, c.dtype);
  for (const Backend& backend : backends()) {
    Tensors tensors(backend, inputs);
    if (c.is_attention) {
      must(run(backend, serrate_fused_attention_workspace_size, serrate_fused_attention, tensors.attention()));
      must(tensors.backward(tensors.attention()));
    } else {
      must(run(backend, serrate_fused_feedforward_workspace_size, serrate_fused_feedforward, tensors.feedforward()));
      must(tensors.backward(tensors.feedforward()));
    }
    tensors.compare(exact, plain);
  }
}

void check_with_cache(BlockCase c, int64_t page_size, bool faults_first) {
  INFO(text("%s width=%ld page_size=%ld", dtype_name(c.dtype), c.width, page_size));
  c.inner_rate = 0;
  const BlockInputs inputs(c);
  const Arrays exact{{"out", reference(inputs, kFloat64).at("out")}};
  const Arrays plain = reference(inputs, c.dtype);
  // Twice the bias's columns, so that a length can suit the cache and not the bias.
  const serving_tests::Places places(Sizes(c.lengths.size(), 2 * kSlot), page_size);
  for (const Backend& backend : backends()) {
    Tensors tensors(backend, inputs);
    const DeviceTensor k_cache = output(backend, c.dtype, places.shape(c.kv_heads, kDim));
    const DeviceTensor v_cache = output(backend, c.dtype, places.shape(c.kv_heads, kDim));
    const DeviceTensor page_table = input(backend, places.table);
    const DeviceTensor cache_lengths = input(backend, filled(kInt64, {std::ssize(c.lengths)}));
    serrate_fused_attention_args args = tensors.attention();
    args.k_cache = k_cache;
    args.v_cache = v_cache;
    args.page_table = page_table;
    args.cache_lengths = args.new_cache_lengths = cache_lengths;
    if (faults_first) {
      serrate_fused_attention_args narrow = args;
      narrow.bias.shape[1] = 2;
      const Invocation faulty(serrate_fused_attention_workspace_size, serrate_fused_attention, narrow);
      CHECK(fails_with(faulty.complete(backend), SERRATE_ERROR_FAULT, "more than the bias has columns"));
      CHECK(same_bits(cache_lengths.read(), filled(kInt64, {std::ssize(c.lengths)})));
    }
    must(run(backend, serrate_fused_attention_workspace_size, serrate_fused_attention, args));
    tensors.compare(exact, plain);
    CHECK(same_bits(cache_lengths.read(), vector_of(kInt64, c.lengths)));
  }
}

}  // namespace block_tests
