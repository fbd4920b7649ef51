// Each broken rule gives an error that names the argument, the value found and the rule, and nothing is written.
#include <functional>

#include "attention/check.hpp"

using namespace attention_tests;

namespace {

using Args = serrate_attention_args;
using PaddleArgs = serrate_padded_attention_args;

constexpr int32_t kInvalid = SERRATE_ERROR_INVALID_ARGUMENT;
constexpr int32_t kUnsupported = SERRATE_ERROR_UNSUPPORTED;

const Case kPacked{.queries = {3, 4, 3}, .keys = {5, 5, 2}, .heads = 4, .kv_heads = 2, .dim = 8};
const Case kPadded{
    .queries = {3, 5, 1}, .keys = {6, 2, 2}, .heads = 4, .kv_heads = 2, .dim = 8, .q_storage = Storage::kPadded};

void check_refused(const Case& c, int32_t code, const char* message, const std::function<Outcome(Call&)>& run) {
  const Inputs inputs(c);
  for (const Backend& backend : backends()) {
    CAPTURE(backend.name);
    Call call(backend, inputs);
    expect(fails_with(run(call), code, message));
    expect(same_bits(call.out.read(), filled(c.dtype, inputs.out_shape(), kNaN)));
  }
}

void refuses(int32_t code, const char* message, const std::function<void(Args&)>& spoil, const Case& c = kPacked) {
  check_refused(c, code, message, [&](Call& call) {
    spoil(call.args);
    return call.run();
  });
}

void refuses_tensor(int32_t code, const char* message, serrate_tensor Args::*argument, int32_t dtype,
                    const Sizes& shape, const Case& c = kPacked) {
  const auto spoil = [&](Args& args) { args.*argument = shape_only(dtype, shape); };
  refuses(code, message, spoil, c);
}

void paddle_refuses(const char* message, void (*spoil)(PaddleArgs&)) {
  check_refused(kPadded, kInvalid, message, [&](Call& call) {
    PaddleArgs args = call.paddle_args();
    spoil(args);
    return run(call.backend, serrate_padded_attention_workspace_size, serrate_padded_attention, args);
  });
}

}  // namespace

TEST_SUITE("attention/arguments") {
  TEST_CASE("q, k, v and out are required") {
    refuses(kInvalid, "q is absent", [](Args& a) { a.q = {}; });
    refuses(kInvalid, "k is absent", [](Args& a) { a.k = {}; });
    refuses(kInvalid, "v is absent", [](Args& a) { a.v = {}; });
    refuses(kInvalid, "out is absent", [](Args& a) { a.out = {}; });
  }

  TEST_CASE("types") {
    refuses(kInvalid, "q is float64; it must be float32 or float16 or bfloat16", [](Args& a) { a.q.dtype = kFloat64; });
    refuses(kInvalid, "k is bfloat16; it must be float16", [](Args& a) { a.k.dtype = kBFloat16; });
    refuses(kInvalid, "v is float32; it must be float16", [](Args& a) { a.v.dtype = kFloat32; });
    refuses(kInvalid, "out is float32; it must be float16", [](Args& a) { a.out.dtype = kFloat32; });
    refuses(kInvalid, "lse is float16; it must be float32", [](Args& a) { a.lse.dtype = kFloat16; });
    refuses(kInvalid, "q_offsets is float32; it must be int32 or int64", [](Args& a) { a.q_offsets.dtype = kFloat32; });
    refuses_tensor(kInvalid, "kv_lengths is uint8", &Args::kv_lengths, kUInt8, {3});
    refuses_tensor(kInvalid, "bias is bfloat16; it must be float16 or float32 or bool", &Args::bias, kBFloat16, {5});
    refuses_tensor(kInvalid, "block_bias is int32", &Args::block_bias, kInt32, {99});
    refuses_tensor(kInvalid, "relative_bias is bool", &Args::relative_bias, kBool, {3});
    refuses_tensor(kInvalid, "alibi_slopes is float16; it must be float32", &Args::alibi_slopes, kFloat16, {4});
    refuses_tensor(kInvalid, "sinks is float64", &Args::sinks, kFloat64, {4});
    refuses_tensor(kInvalid, "status is int32; it must be int64", &Args::status, kInt32, {4});
  }

  TEST_CASE("shapes of q, k, v, out and lse") {
    refuses_tensor(kInvalid, "q has shape [10, 32]; it must be [tokens, heads, dim]", &Args::q, kFloat16, {10, 32});
    refuses_tensor(kInvalid, "k has shape [1, 1, 12, 2, 8]", &Args::k, kFloat16, {1, 1, 12, 2, 8});
    refuses_tensor(kInvalid, "v has shape []", &Args::v, kFloat16, {});
    refuses_tensor(kInvalid, "q has head size 8 and k has 4", &Args::k, kFloat16, {12, 2, 4});
    refuses_tensor(kInvalid, "q has 4 heads and k has 3", &Args::k, kFloat16, {12, 3, 8});
    refuses_tensor(kInvalid, "q has 4 heads and k has 0", &Args::k, kFloat16, {12, 0, 8});
    refuses_tensor(kInvalid, "q has 0 heads", &Args::q, kFloat16, {10, 0, 8});
    refuses_tensor(kInvalid, "q has head size 0", &Args::q, kFloat16, {10, 4, 0});
    refuses_tensor(kInvalid, "v has shape [11, 2, 8]", &Args::v, kFloat16, {11, 2, 8});
    refuses_tensor(kInvalid, "v has shape [12, 4, 8]", &Args::v, kFloat16, {12, 4, 8});
    refuses_tensor(kInvalid, "= [10, 4, 8]", &Args::out, kFloat16, {10, 4, 16});
    refuses_tensor(kInvalid, "out has shape [1, 10, 4, 8]", &Args::out, kFloat16, {1, 10, 4, 8});
    refuses_tensor(kInvalid, "lse has shape [10, 4]; it must be [heads, tokens]", &Args::lse, kFloat32, {10, 4});
    refuses_tensor(kInvalid, "it must be [batch, heads, tokens]", &Args::lse, kFloat32, {4, 15}, kPadded);
    refuses_tensor(kInvalid, "status has shape [3]", &Args::status, kInt64, {3});
  }

  TEST_CASE("limits") {
    refuses_tensor(kUnsupported, "q has head size 577; the limit is 576", &Args::q, kFloat16, {10, 4, 577});
    refuses_tensor(kUnsupported, "v has head size 640; the limit is 576", &Args::v, kFloat16, {12, 2, 640});
    refuses_tensor(kUnsupported, "q has 65536 heads; the limit is 65535", &Args::q, kFloat16, {10, 65536, 8});
    refuses_tensor(kUnsupported, "the limit is 2^29", &Args::relative_bias, kFloat16, {(int64_t{1} << 30) + 3});
    refuses(kUnsupported, "the batch has 1073741825 sequences",
            [](Args& a) { a.q_offsets = a.kv_offsets = shape_only(kInt32, {(1 << 30) + 2}); });
    refuses(kUnsupported, "k has stride 2 on its last axis", [](Args& a) { a.k.strides[2] = 2; });
  }

  TEST_CASE("offsets and lengths") {
    refuses_tensor(kInvalid, "q_offsets is empty", &Args::q_offsets, kInt32, {0});
    refuses_tensor(kInvalid, "q_offsets has shape [2, 2]", &Args::q_offsets, kInt32, {2, 2});
    refuses_tensor(kInvalid, "q has 3 sequences and k has 4", &Args::kv_offsets, kInt32, {5});
    refuses_tensor(kInvalid, "q_lengths has shape [4]", &Args::q_lengths, kInt32, {4});
    refuses_tensor(kInvalid, "kv_lengths has shape [2]", &Args::kv_lengths, kInt32, {2}, kPadded);
    refuses_tensor(kInvalid, "q_offsets is given, but q is padded", &Args::q_offsets, kInt32, {4}, kPadded);
    refuses_tensor(kInvalid, "kv_offsets is given, but k is padded", &Args::kv_offsets, kInt32, {4}, kPadded);
    refuses(kInvalid, "packed input takes offsets", [](Args& a) { std::swap(a.q_lengths, a.q_offsets); });
    const auto without_kv_lengths = [](Args& a) { a.kv_lengths = {}; };
    refuses(kInvalid, "give kv_lengths too", without_kv_lengths, kPadded);
  }

  TEST_CASE("shapes of score terms") {
    refuses_tensor(kInvalid, "bias has size 2 on its batch axis", &Args::bias, kBool, {2, 4, 5, 5});
    refuses_tensor(kInvalid, "bias has size 2 on its heads axis; it must be 1 or 4", &Args::bias, kBool, {2, 5, 5});
    refuses_tensor(kInvalid, "bias has shape [1, 3, 4, 5, 5]", &Args::bias, kBool, {1, 3, 4, 5, 5});
    refuses_tensor(kInvalid, "block_bias has size 3 on its heads axis", &Args::block_bias, kFloat16, {3, 99});
    refuses_tensor(kInvalid, "block_bias has shape [4, 5, 5]", &Args::block_bias, kFloat16, {4, 5, 5});
    refuses_tensor(kInvalid, "relative_bias has 32 entries a head", &Args::relative_bias, kFloat16, {4, 32});
    refuses_tensor(kInvalid, "relative_bias has size 2 on its heads axis", &Args::relative_bias, kFloat16, {2, 33});
    refuses_tensor(kInvalid, "alibi_slopes has size 2 on its heads axis", &Args::alibi_slopes, kFloat32, {2});
    refuses_tensor(kInvalid, "alibi_slopes has size 2 on its batch axis", &Args::alibi_slopes, kFloat32, {2, 4});
    refuses_tensor(kInvalid, "sinks has shape [2]; it must be [heads] = [4]", &Args::sinks, kFloat32, {2});
  }

  TEST_CASE("options") {
    refuses(kInvalid, "scale is nan", [](Args& a) { a.scale = kNaN; });
    refuses(kInvalid, "scale is -inf", [](Args& a) { a.scale = -kInfinity; });
    refuses(kInvalid, "scale is 1e+39", [](Args& a) { a.scale = 1e39; });
    refuses(kInvalid, "softcap is -1", [](Args& a) { a.softcap = -1; });
    refuses(kInvalid, "softcap is nan", [](Args& a) { a.softcap = kNaN; });
    refuses(kInvalid, "softcap is inf", [](Args& a) { a.softcap = kInfinity; });
    refuses(kInvalid, "left_span is -1", [](Args& a) { a.left_span = -1; });
    refuses(kInvalid, "right_span is -5", [](Args& a) { a.right_span = -5; });
    refuses(kInvalid, "align is 2", [](Args& a) { a.align = 2; });
  }

  TEST_CASE("Paddle's entry") {
    paddle_refuses("q has shape [3, 4, 5]; it must be [batch, heads, tokens, dim]",
                   [](PaddleArgs& a) { a.q.rank = 3; });
    paddle_refuses("v has shape [3, 2, 5, 8]; it must be [batch, kv_heads, keys",
                   [](PaddleArgs& a) { a.v.shape[2] = 5; });
    paddle_refuses("out has shape [3, 4, 4, 8]", [](PaddleArgs& a) { a.out.shape[2] = 4; });
    paddle_refuses("q_lengths is absent", [](PaddleArgs& a) { a.q_lengths = {}; });
    paddle_refuses("kv_lengths is absent", [](PaddleArgs& a) { a.kv_lengths = {}; });
    paddle_refuses("q_lengths has shape [3, 2]", [](PaddleArgs& a) { a.q_lengths = shape_only(kInt32, {3, 2}); });
    paddle_refuses("mask has size 2 on its heads", [](PaddleArgs& a) { a.mask = shape_only(kFloat16, {3, 2, 5, 6}); });
    paddle_refuses("pre_cache_length is -1", [](PaddleArgs& a) { a.pre_cache_length = -1; });
    paddle_refuses("pre_cache_length is 4294967296", [](PaddleArgs& a) { a.pre_cache_length = int64_t{1} << 32; });
  }
}
