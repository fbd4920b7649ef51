#include "serrate/tokenizer.h"

#include "api/boundary.hpp"
#include "api/tokens.hpp"
#include "text/packed_texts.hpp"
#include "text/tokenizer/tokenizer.hpp"

using namespace serrate;

struct serrate_tokenizer : text::Tokenizer {
  using Tokenizer::Tokenizer;
};

namespace {

serrate_tensor describe(const text::EmbeddedTokens& tokens, int32_t array) {
  using graph::on_host;
  if (array == SERRATE_TOKENS_OFFSETS)
    return on_host(tokens.offsets.data(), DType::kInt64, {std::ssize(tokens.offsets)});
  if (array == SERRATE_TOKENS_VECTORS) {
    require(tokens.vectors.has_value(), "these tokens have no vectors; serrate_text_model_embed_tokens() gives them");
    return on_host(tokens.vectors->data(), DType::kFloat32, tokens.vectors->shape());
  }
  require(array == SERRATE_TOKENS_IDS || array == SERRATE_TOKENS_TYPE_IDS,
          "array is {}; it must be a SERRATE_TOKENS_ value", array);
  const text::Ids& ids = array == SERRATE_TOKENS_IDS ? tokens.ids : tokens.type_ids;
  return on_host(ids.data(), DType::kInt32, {std::ssize(ids)});
}

}  // namespace

serrate_error* serrate_tokenizer_load(const char* path, serrate_tokenizer** tokenizer) {
  return guarded(__func__, [&] {
    serrate_tokenizer*& result = deref(tokenizer, "tokenizer");
    result = nullptr;
    Setting::read(&deref(path, "path"), [&](const Setting& file) { result = new serrate_tokenizer(file); });
  });
}

serrate_error* serrate_tokenizer_parse(const void* contents, int64_t bytes, serrate_tokenizer** tokenizer) {
  return guarded(__func__, [&] {
    serrate_tokenizer*& result = deref(tokenizer, "tokenizer");
    result = nullptr;
    require(bytes == 0 || (bytes > 0 && contents != nullptr), "contents is null, or bytes is negative ({})", bytes);
    Setting::parse({static_cast<const char*>(contents), static_cast<size_t>(bytes)}, "contents",
                   [&](const Setting& file) { result = new serrate_tokenizer(file); });
  });
}

void serrate_tokenizer_destroy(serrate_tokenizer* tokenizer) { delete tokenizer; }

serrate_error* serrate_tokenizer_encode(serrate_context* context, const serrate_tokenizer* tokenizer,
                                        const serrate_tokenizer_encode_args* args, serrate_tokens** tokens) {
  return guarded(__func__, [&] {
    serrate_tokens*& result = deref(tokens, "tokens");
    result = nullptr;
    const Context& threads = *deref(context, "context").shared;
    require(!threads.is_cuda(), "context is a GPU's; a tokenizer runs on the CPU");
    const serrate_tokenizer_encode_args given = read_versioned(args, "args");
    const text::Texts all(given);
    result =
        new serrate_tokens{{deref(tokenizer, "tokenizer").encode(threads, {all.texts, all.pairs, given.max_tokens})}};
  });
}

serrate_error* serrate_tokens_describe(const serrate_tokens* tokens, int32_t array, serrate_tensor* description) {
  return guarded(__func__, [&] { deref(description, "description") = describe(deref(tokens, "tokens"), array); });
}

void serrate_tokens_destroy(serrate_tokens* tokens) { delete tokens; }
