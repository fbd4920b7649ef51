#include "serrate/tokenizer.h"

#include "api/boundary.hpp"
#include "text/packed_texts.hpp"
#include "text/tokenizer/tokenizer.hpp"

using namespace serrate;

struct serrate_tokenizer : text::Tokenizer {
  using Tokenizer::Tokenizer;
};

struct serrate_tokens : text::Tokens {};

namespace {

template <class T>
serrate_tensor describe(const std::vector<T>& values, int32_t dtype) {
  const int64_t count = std::ssize(values);
  serrate_tensor tensor = serrate_dense_tensor(values.data(), dtype, 1, &count);
  tensor.device_type = SERRATE_DEVICE_CPU;
  return tensor;
}

}  // namespace

serrate_error* serrate_tokenizer_load(const char* path, serrate_tokenizer** tokenizer) {
  return guarded(__func__, [&] {
    serrate_tokenizer*& result = deref(tokenizer, "tokenizer");
    result = nullptr;
    text::Setting::read(&deref(path, "path"), [&](const text::Setting& file) { result = new serrate_tokenizer(file); });
  });
}

serrate_error* serrate_tokenizer_parse(const void* contents, int64_t bytes, serrate_tokenizer** tokenizer) {
  return guarded(__func__, [&] {
    serrate_tokenizer*& result = deref(tokenizer, "tokenizer");
    result = nullptr;
    require(bytes == 0 || (bytes > 0 && contents != nullptr), "contents is null, or bytes is negative ({})", bytes);
    text::Setting::parse({static_cast<const char*>(contents), static_cast<size_t>(bytes)}, "contents",
                         [&](const text::Setting& file) { result = new serrate_tokenizer(file); });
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
    const auto texts = text::unpack_texts({given.texts, "texts"}, {given.text_offsets, "text_offsets"});
    std::vector<std::string_view> pairs;
    if (given.pairs.dtype != SERRATE_DTYPE_NONE || given.pair_offsets.dtype != SERRATE_DTYPE_NONE) {
      pairs = text::unpack_texts({given.pairs, "pairs"}, {given.pair_offsets, "pair_offsets"});
      require(pairs.size() == texts.size(), "there are {} texts and {} pairs; each text must have one", texts.size(),
              pairs.size());
    }
    result = new serrate_tokens{deref(tokenizer, "tokenizer").encode(threads, {texts, pairs, given.max_tokens})};
  });
}

serrate_error* serrate_tokens_describe(const serrate_tokens* tokens, int32_t array, serrate_tensor* description) {
  return guarded(__func__, [&] {
    const text::Tokens& all = deref(tokens, "tokens");
    require(array >= SERRATE_TOKENS_IDS && array <= SERRATE_TOKENS_OFFSETS,
            "array is {}; it must be a SERRATE_TOKENS_ value", array);
    deref(description, "description") =
        array == SERRATE_TOKENS_OFFSETS
            ? describe(all.offsets, SERRATE_DTYPE_INT64)
            : describe(array == SERRATE_TOKENS_IDS ? all.ids : all.type_ids, SERRATE_DTYPE_INT32);
  });
}

void serrate_tokens_destroy(serrate_tokens* tokens) { delete tokens; }
