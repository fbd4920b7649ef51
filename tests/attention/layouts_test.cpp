#include "attention/check.hpp"

using namespace attention_tests;

namespace {

const Sizes kQueries = {7, 0, 140, 33};
const Sizes kKeys = {20, 4, 135, 70};
constexpr Storage kDivided[] = {Storage::kPacked, Storage::kPackedWithLengths, Storage::kPadded};

}  // namespace

TEST_SUITE("attention/layouts") {
  TEST_CASE("each side is packed, packed with lengths, or padded") {
    for (const Storage q_storage : kDivided) {
      for (const Storage kv_storage : kDivided) {
        check_variants({.queries = kQueries,
                        .keys = kKeys,
                        .q_storage = q_storage,
                        .kv_storage = kv_storage,
                        .index_dtype = q_storage == kv_storage ? kInt64 : kInt32,
                        .causal = true});
      }
    }
  }

  TEST_CASE("the keys' offsets and lengths default to the queries'") {
    for (const Storage storage : kDivided) {
      for (const int32_t index_dtype : kIndexTypes) {
        check({.queries = kQueries, .q_storage = storage, .index_dtype = index_dtype});
      }
    }
  }

  TEST_CASE("without offsets or lengths, every row is used") {
    check_variants({.queries = {150}, .keys = {70}, .q_storage = Storage::kUndivided});
    check_variants({.queries = {9}, .q_storage = Storage::kUndivided});
    check_variants({.queries = {70, 70, 70}, .keys = {130, 130, 130}, .q_storage = Storage::kUndivided});
    check({.queries = {9, 9}, .keys = {3, 140}, .q_storage = Storage::kUndivided, .kv_storage = Storage::kPacked});
    check({.queries = {3, 140}, .keys = {77, 77}, .kv_storage = Storage::kUndivided});
  }

  TEST_CASE("offsets of different widths in one call") {
    Inputs inputs({.queries = kQueries, .keys = kKeys, .q_storage = Storage::kPackedWithLengths});
    inputs.key_side.offsets.dtype = inputs.query_side.lengths.dtype = kInt64;
    check(inputs);
  }

  TEST_CASE("axis orders, slices of a fused tensor, gaps and misaligned addresses") {
    for (const Memory memory : {Memory::kHeadsFirst, Memory::kTokensFirst, Memory::kFused, Memory::kAlignedGaps,
                                Memory::kOddGaps, Memory::kMisaligned}) {
      for (const Storage storage : {Storage::kPacked, Storage::kPadded}) {
        check_variants({.queries = kQueries, .heads = 4, .kv_heads = 2, .q_storage = storage, .memory = memory});
      }
    }
    check_variants({.queries = kQueries, .keys = kKeys, .memory = Memory::kFused});
  }

  TEST_CASE("one misaligned tensor among aligned ones") {
    for (uint64_t seed = 0; seed < 12; ++seed) {
      for (const int32_t dtype : {kFloat16, kFloat32}) {
        check({.queries = kQueries, .dtype = dtype, .memory = Memory::kOneMisaligned, .seed = seed});
      }
    }
  }

  TEST_CASE("rows before the first offset and after the last are zero") {
    check_variants({.queries = kQueries, .first_offset = 5});
    check_variants({.queries = kQueries, .spare_rows = 3});
    check_variants({.queries = kQueries, .keys = kKeys, .first_offset = 131, .spare_rows = 200});
    check({.queries = {20, 30}, .capacity = 64});
  }

  TEST_CASE("a stride of zero repeats keys and values over the batch or the heads") {
    for (const int axis : {0, 2}) {
      Inputs inputs({.queries = {9, 140}, .keys = {150, 150}, .q_storage = Storage::kPadded});
      for (Array* array : {&inputs.k, &inputs.v}) {
        const int64_t stride = strides_for(array->shape)[axis];
        for (int64_t i = 0; i < array->size(); ++i) (*array)[i] = (*array)[i - i / stride % 2 * stride];
      }
      const Reference reference(inputs);
      for (const Backend& backend : backends()) {
        Call call(backend, inputs);
        call.args.k.strides[axis] = call.args.v.strides[axis] = 0;
        check_routes(call, inputs, reference);
      }
    }
  }

  TEST_CASE("one tensor may be q, k and v at once") {
    Inputs inputs({.queries = kQueries, .scale = 0.03});
    inputs.k = inputs.v = inputs.q;
    const Reference reference(inputs);
    for (const Backend& backend : backends()) {
      Call call(backend, inputs);
      call.args.k = call.args.v = call.args.q;
      check_routes(call, inputs, reference);
    }
  }
}
