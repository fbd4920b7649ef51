#include "norm/embeddings.hpp"

namespace norm_tests {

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
