// Runs embedding_norm on a back end, and judges its results.
#pragma once

#include "norm/case.hpp"

namespace norm_tests {

inline constexpr int64_t kBatch = 3;
inline constexpr int64_t kTokens = 5;

// Words for each token, positions shared by the batch, a type for each sequence, and one entry for all.
struct Embeddings {
  std::vector<Array> ids, tables;

  Embeddings(int32_t dtype, int64_t width, int count, uint64_t seed = 0) {
    Random random(seed + width);
    const Sizes shapes[] = {{kBatch, kTokens}, {kTokens}, {kBatch, 1}, {}};
    for (int i = 0; i < count; ++i) {
      ids.push_back(random.integers(kIndexTypes[i % 2], shapes[i], 0, 6));
      tables.push_back(random.normals(dtype, {7, width}));
    }
  }

  Array sum(int32_t dtype) const {
    const int64_t width = tables[0].shape[1];
    Array total = filled(dtype, {kBatch, kTokens, width});
    for (int64_t at = 0; at < total.size(); ++at) {
      const int64_t row = at / width;
      const int64_t places[] = {row, row % kTokens, row / kTokens, 0};
      for (size_t i = 0; i < ids.size(); ++i) {
        total[at] =
            round_to(dtype, total[at] + tables[i][static_cast<int64_t>(ids[i][places[i]]) * width + at % width]);
      }
    }
    return total;
  }

  Outcome run(const Backend& backend, serrate_embedding_norm_args args, int64_t gap = 0) const {
    DeviceTensor held[8];
    for (size_t i = 0; i < ids.size(); ++i) {
      held[2 * i] = input(backend, ids[i]);
      held[2 * i + 1] = input(backend, tables[i], {strides_for(tables[i].shape, gap)});
    }
    serrate_tensor* const fields[] = {&args.ids_0, &args.table_0, &args.ids_1, &args.table_1,
                                      &args.ids_2, &args.table_2, &args.ids_3, &args.table_3};
    for (int i = 0; i < 8; ++i) *fields[i] = held[i];
    args.struct_size = sizeof args;
    return harness::run(backend, serrate_embedding_norm_workspace_size, serrate_embedding_norm, args);
  }
};

inline void check_embeddings(int32_t dtype, int64_t width, int count, int64_t gap, uint64_t seed = 0) {
  INFO(text("%s width=%ld count=%d gap=%ld", dtype_name(dtype), width, count, gap));
  const Embeddings embeddings(dtype, width, count, seed);
  Inputs inputs = inputs_of({.dtype = dtype, .shape = {1, width}});
  inputs.x = embeddings.sum(kFloat64);
  const Results exact = reference_norm(inputs, Precision::kExact);
  inputs.x = embeddings.sum(statistics_type(dtype));
  const Results plain = reference_norm(inputs, Precision::kPlain);
  for (const Backend& backend : backends()) {
    CAPTURE(backend.name);
    const DeviceTensor scale = input(backend, inputs.scale);
    const DeviceTensor bias = input(backend, inputs.bias);
    const DeviceTensor out = output(backend, dtype, inputs.x.shape);
    const DeviceTensor sum = output(backend, dtype, inputs.x.shape);
    REQUIRE(succeeds(embeddings.run(backend, {.out = out, .scale = scale, .bias = bias, .sum = sum}, gap)));
    CHECK(is_accurate(out.read(), exact.out, converted(plain.out, dtype)));
    CHECK(is_accurate(sum.read(), exact.sum, converted(plain.sum, dtype)));
    const DeviceTensor bytes = output(backend, kInt8, inputs.x.shape);
    const DeviceTensor scales = output(backend, kFloat32, {kBatch, kTokens});
    REQUIRE(succeeds(embeddings.run(backend, {.out = bytes, .scale = scale, .bias = bias, .out_scale = scales}, gap)));
    CHECK(is_quantized(bytes.read(), scales.read(), exact.out));
  }
}

}  // namespace norm_tests
