#include "attention/check.hpp"

using namespace attention_tests;

namespace {

struct Shape {
  int64_t batch, tokens, heads, kv_heads, dim;

  int64_t input_bytes() const { return 2 * tokens * (heads + 2 * kv_heads) * dim; }
};

int64_t workspace_bytes(const Backend& backend, const Shape& shape) {
  serrate_attention_args args{};
  args.struct_size = sizeof args;
  args.q = args.out = shape_only(kFloat16, {shape.tokens, shape.heads, shape.dim});
  args.k = args.v = shape_only(kFloat16, {shape.tokens, shape.kv_heads, shape.dim});
  args.q_offsets = shape_only(kInt32, {shape.batch + 1});
  int64_t bytes = -1;
  REQUIRE(succeeds(serrate_attention_workspace_size(backend.context, &args, &bytes)));
  return bytes;
}

}  // namespace

TEST_SUITE("attention/workspace") {
  TEST_CASE("a GPU needs at most 2% of the inputs' bytes plus 1 MB" * needs_gpu()) {
    const Shape shapes[] = {{1, 1, 1, 1, 64},          {4096, 40000, 12, 12, 32}, {100000, 800000, 12, 12, 64},
                            {70000, 210000, 1, 1, 64}, {64, 65536, 32, 8, 128},   {8, 32768, 8, 8, 256},
                            {1, 1 << 22, 16, 1, 32}};
    for (const Backend& backend : gpu_backends()) {
      for (const Shape& shape : shapes) {
        INFO(backend.name, ": ", shape.batch, " sequences, ", shape.tokens, " tokens, ", shape.heads, " heads");
        CHECK(workspace_bytes(backend, shape) <= shape.input_bytes() / 50 + 1000000);
      }
    }
  }

  TEST_CASE("no back end has room for the scores") {
    constexpr int64_t kTokens = 1 << 20;
    for (const Backend& backend : backends()) {
      CAPTURE(backend.name);
      CHECK(workspace_bytes(backend, {1, kTokens, 1, 1, 64}) < kTokens * kTokens / 16);
    }
  }

  TEST_CASE("the size does not depend on addresses") {
    for (const Backend& backend : backends()) {
      CAPTURE(backend.name);
      for (const Memory memory : {Memory::kDense, Memory::kMisaligned}) {
        const Call call(backend, Inputs({.queries = {200, 100}, .memory = memory, .lse = false}));
        int64_t bytes = -1;
        must(serrate_attention_workspace_size(backend.context, &call.args, &bytes));
        CHECK(bytes == workspace_bytes(backend, {2, 300, 2, 2, 64}));
      }
    }
  }

  TEST_CASE("a workspace that is too small, null or overlapping is refused") {
    const Inputs inputs({.queries = {200, 100}});
    for (const Backend& backend : backends()) {
      CAPTURE(backend.name);
      const Call call(backend, inputs);
      int64_t bytes = -1;
      must(serrate_attention_workspace_size(backend.context, &call.args, &bytes));
      REQUIRE(bytes > 0);
      const DeviceTensor workspace = workspace_of(backend, bytes);
      const auto refuses = [&](void* address, int64_t size, const std::string& message) {
        return fails_with(serrate_attention(backend.context, &call.args, address, size, backend.stream),
                          SERRATE_ERROR_INVALID_ARGUMENT, message);
      };
      CHECK(
          refuses(workspace.data(), bytes - 1, text("workspace_bytes is %ld; this call needs %ld", bytes - 1, bytes)));
      CHECK(refuses(workspace.data(), -1, "workspace_bytes is -1"));
      CHECK(refuses(nullptr, bytes, "workspace is null"));
      CHECK(refuses(call.q.data(), bytes, "workspace overlaps q"));
      CHECK(same_bits(call.out.read(), filled(kFloat16, inputs.out_shape(), kNaN)));
    }
  }
}
