// The rules of serrate_describe_output(). robustness/descriptions holds every operation's answers to its checks.
#include "core/sample_call.hpp"

using namespace harness;

namespace {

serrate_tensor describe(const char* operation, const void* args, const char* output, int64_t size = SERRATE_NO_SIZE) {
  serrate_tensor description{};
  must(serrate_describe_output(operation, args, output, size, &description));
  return description;
}

Outcome refusal(const char* operation, const void* args, const char* output, int64_t size = SERRATE_NO_SIZE) {
  serrate_tensor description{};
  return serrate_describe_output(operation, args, output, size, &description);
}

serrate_attention_args attention_args() {
  auto args = defaults<serrate_attention_args>();
  args.q = shape_only(SERRATE_DTYPE_BFLOAT16, {10, 4, 8});
  args.v = shape_only(SERRATE_DTYPE_FLOAT8_E4M3, {12, 2, 6});
  return args;
}

}  // namespace

TEST_SUITE("core/descriptions") {
  TEST_CASE("a description is row-major, whatever the inputs' layouts and devices") {
    auto args = attention_args();
    args.q.strides[0] = -1;
    args.q.address = 1;
    args.q.device_type = SERRATE_DEVICE_CUDA;
    const serrate_tensor out = describe("attention", &args, "out");
    const serrate_tensor wanted = shape_only(SERRATE_DTYPE_BFLOAT16, {10, 4, 6});
    CHECK(std::memcmp(&out, &wanted, sizeof out) == 0);
    const serrate_tensor lse = describe("attention", &args, "lse");
    CHECK(lse.dtype == SERRATE_DTYPE_FLOAT32);
    CHECK(shape_of(lse) == Sizes{4, 10});
  }

  TEST_CASE("what is unknown or missing is refused by name") {
    auto args = attention_args();
    CHECK(fails_with(refusal("softmax", &args, "out"), kInvalid, "serrate_describe_output: operation is 'softmax'"));
    CHECK(fails_with(refusal(nullptr, &args, "out"), kInvalid, "operation is null"));
    CHECK(fails_with(refusal("attention", nullptr, "out"), kInvalid, "args is null"));
    CHECK(fails_with(refusal("attention", &args, nullptr), kInvalid, "output is null"));
    CHECK(fails_with(refusal("attention", &args, "q"), kInvalid, "output is 'q'"));
    CHECK(fails_with(refusal("attention", &args, "out", -2), kInvalid, "open_size is -2"));
    CHECK(fails_with(serrate_describe_output("attention", &args, "out", 0, nullptr), kInvalid, "description is null"));
    args.struct_size = 8;
    CHECK(fails_with(refusal("attention", &args, "out"), kInvalid, "serrate_attention: q is absent"));
  }

  TEST_CASE("a size that the arguments leave open is the caller's") {
    auto args = defaults<serrate_jagged_to_padded_args>();
    args.values = shape_only(SERRATE_DTYPE_INT8, {9, 5});
    args.offsets = shape_only(SERRATE_DTYPE_INT64, {4});
    CHECK(shape_of(describe("jagged_to_padded", &args, "out", 0)) == Sizes{3, 0, 5});
    CHECK(fails_with(refusal("jagged_to_padded", &args, "out"), kInvalid, "give it as open_size"));
    CHECK(fails_with(refusal("jagged_to_padded", &args, "out", INT64_MAX), kInvalid, "fewer than 2^56 elements"));
    args.values = shape_only(SERRATE_DTYPE_INT8, {9, 1, 1, 1, 1, 1, 1, 1});
    CHECK(fails_with(refusal("jagged_to_padded", &args, "out", 2), kInvalid, "out has rank 9"));

    auto sum = defaults<serrate_jagged_elementwise_args>();
    sum.x = shape_only(SERRATE_DTYPE_FLOAT32, {9, 5});
    sum.offsets = args.offsets;
    CHECK(shape_of(describe("jagged_elementwise", &sum, "out")) == Sizes{9, 5});
    CHECK(shape_of(describe("jagged_elementwise", &sum, "out", 7)) == Sizes{3, 7, 5});
  }

  TEST_CASE("an output that may have several types gets the documented one") {
    auto mask = defaults<serrate_mask_to_offsets_args>();
    mask.mask = shape_only(SERRATE_DTYPE_BOOL, {1, INT32_MAX});
    CHECK(describe("mask_to_offsets", &mask, "offsets").dtype == SERRATE_DTYPE_INT32);
    mask.mask.shape[1] += 1;
    CHECK(describe("mask_to_offsets", &mask, "offsets").dtype == SERRATE_DTYPE_INT64);

    auto norm = defaults<serrate_norm_args>();
    norm.x = shape_only(SERRATE_DTYPE_FLOAT16, {2, 3});
    CHECK(describe("norm", &norm, "out").dtype == SERRATE_DTYPE_FLOAT16);
    norm.out_scale = describe("norm", &norm, "out_scale");
    CHECK(describe("norm", &norm, "out").dtype == SERRATE_DTYPE_INT8);

    auto linear = defaults<serrate_quantized_linear_args>();
    linear.x = linear.weight = shape_only(SERRATE_DTYPE_INT8, {2, 3});
    CHECK(describe("quantized_linear", &linear, "out").dtype == SERRATE_DTYPE_FLOAT32);
    linear.bias = shape_only(SERRATE_DTYPE_FLOAT16, {2});
    CHECK(describe("quantized_linear", &linear, "out").dtype == SERRATE_DTYPE_FLOAT16);
  }

  TEST_CASE("the gradient of an absent input is absent") {
    auto args = defaults<serrate_attention_backward_args>();
    args.q = args.k = args.v = attention_args().q;
    CHECK(describe("attention_backward", &args, "grad_sinks").dtype == SERRATE_DTYPE_NONE);
  }
}
