// A tokenizer.json, then a zero byte and a text.
#include "serrate/tokenizer.h"

#include <algorithm>

#include "expect.hpp"

using fuzz::expect;
using fuzz::succeeds;

namespace {

void encode(const serrate_tokenizer* tokenizer, std::string_view text, bool as_pair, int64_t max_tokens) {
  const int64_t bytes = std::ssize(text), bounds[] = {0, bytes}, entries = 2;
  serrate_tokenizer_encode_args args{};
  args.struct_size = sizeof args;
  args.texts = serrate_dense_tensor(text.data(), SERRATE_DTYPE_UINT8, 1, &bytes);
  args.text_offsets = serrate_dense_tensor(bounds, SERRATE_DTYPE_INT64, 1, &entries);
  if (as_pair) {
    args.pairs = args.texts;
    args.pair_offsets = args.text_offsets;
  }
  args.max_tokens = max_tokens;
  serrate_tokens* tokens = nullptr;
  if (!succeeds(serrate_tokenizer_encode(fuzz::cpu_context(), tokenizer, &args, &tokens))) return;
  serrate_tensor ids, types;
  expect(succeeds(serrate_tokens_describe(tokens, SERRATE_TOKENS_IDS, &ids)), "the ids can be read");
  expect(succeeds(serrate_tokens_describe(tokens, SERRATE_TOKENS_TYPE_IDS, &types)), "their types can be read");
  expect(ids.shape[0] == types.shape[0], "each id has a type");
  expect(max_tokens == 0 || ids.shape[0] <= max_tokens, "the limit holds");
  const auto* const values = reinterpret_cast<const int32_t*>(ids.address);  // NOLINT(performance-no-int-to-ptr)
  expect(std::all_of(values, values + ids.shape[0], [](int32_t id) { return id >= 0; }), "no id is negative");
  serrate_tokens_destroy(tokens);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::string_view json = input.substr(0, input.find('\0'));
  serrate_tokenizer* tokenizer = nullptr;
  if (succeeds(serrate_tokenizer_parse(json.data(), std::ssize(json), &tokenizer))) {
    const std::string_view text = input.substr(std::min(json.size() + 1, size));
    encode(tokenizer, text, false, 0);
    encode(tokenizer, text, true, 9);
  }
  serrate_tokenizer_destroy(tokenizer);
  return 0;
}
