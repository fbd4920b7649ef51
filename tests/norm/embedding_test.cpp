#include "norm/case.hpp"

namespace norm_tests {
namespace {

constexpr int64_t kBatch = 3;
constexpr int64_t kTokens = 5;

// Words for each token, positions shared by the batch, a type for each sequence, and one entry for all.
struct Embeddings {
  std::vector<Array> ids, tables;

  Embeddings(int32_t dtype, int64_t width, int count) {
    Random random(width);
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

void check_embeddings(int32_t dtype, int64_t width, int count, int64_t gap) {
  INFO(text("%s width=%ld count=%d gap=%ld", dtype_name(dtype), width, count, gap));
  const Embeddings embeddings(dtype, width, count);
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

}  // namespace

TEST_SUITE("norm/embedding") {
  TEST_CASE("one to four look-ups are summed and normalised") {
    for (const int32_t dtype : kNormTypes) {
      check_embeddings(dtype, 64, 1, 0);
      check_embeddings(dtype, 384, 3, 0);
      check_embeddings(dtype, 384, 2, 3);
      check_embeddings(dtype, 1001, 4, 0);
    }
    check_embeddings(kFloat16, 30000, 2, 0);
  }

  TEST_CASE("an id outside its table is a fault that names it") {
    for (const Backend& backend : backends()) {
      const DeviceTensor out = output(backend, kFloat16, {kBatch, kTokens, 64});
      for (const int64_t id : {int64_t{-1}, int64_t{7}, int64_t{INT32_MAX}}) {
        Embeddings embeddings(kFloat16, 64, 2);
        embeddings.ids[0][8] = static_cast<double>(id);
        CHECK(fails_with(embeddings.run(backend, {.out = out}), SERRATE_ERROR_FAULT,
                         text("embedding_norm: ids_0 is %ld for row 8", id)));
      }
      Embeddings embeddings(kFloat16, 64, 2);
      CHECK(succeeds(embeddings.run(backend, {.out = out})));
      embeddings.ids[1][2] = 0x1p32;
      CHECK(fails_with(embeddings.run(backend, {.out = out}), SERRATE_ERROR_FAULT, "ids_1 is 4294967296"));
      CHECK(out.guards_intact());
    }
  }

  TEST_CASE("a status tensor takes the fault") {
    Embeddings embeddings(kFloat32, 8, 1);
    embeddings.ids[0][4] = 99;
    for (const Backend& backend : backends()) {
      const DeviceTensor out = output(backend, kFloat32, {kBatch, kTokens, 8});
      const DeviceTensor status = output(backend, kInt64, {SERRATE_STATUS_SIZE});
      CHECK(embeddings.run(backend, {.out = out, .status = status}).code ==
            (backend.is_gpu ? SERRATE_OK : SERRATE_ERROR_FAULT));
      CHECK(same_bits(rows_of(status.read(), 2, 4), vector_of(kInt64, {4, 99})));
    }
  }

  TEST_CASE("tables and ids must fit the output") {
    const Backend& backend = backends().front();
    const auto refusal = [&](const Embeddings& embeddings, const Sizes& shape, const char* part) {
      return fails_with(embeddings.run(backend, {.out = shape_only(kFloat32, shape)}), SERRATE_ERROR_INVALID_ARGUMENT,
                        part);
    };
    Embeddings embeddings(kFloat32, 8, 3);
    CHECK(refusal(embeddings, {kBatch, kTokens, 9}, "table_0 has shape [7, 8]"));
    CHECK(refusal(embeddings, {kBatch, 4, 8}, "ids_0 has shape [3, 5]; it must broadcast"));
    embeddings.ids[1] = {};
    CHECK(refusal(embeddings, {kBatch, kTokens, 8}, "ids_1 is absent"));
    embeddings.tables[1] = {};
    CHECK(refusal(embeddings, {kBatch, kTokens, 8}, "an earlier table is absent"));
  }
}

}  // namespace norm_tests
