// A tokenizer.json file, run over batches of texts.
#pragma once

#include <list>
#include <span>

#include "core/context.hpp"
#include "core/fork.hpp"
#include "text/tokenizer/added_tokens.hpp"
#include "text/tokenizer/post_processor.hpp"
#include "text/tokenizer/pre_tokenizer.hpp"
#include "text/tokenizer/word_cache.hpp"

namespace serrate::text {

// Text i has the tokens from offsets[i] to offsets[i + 1].
struct Tokens {
  Ids ids;
  Ids type_ids;
  std::vector<int64_t> offsets{0};
};

struct TextBatch {
  std::span<const std::string_view> texts;
  std::span<const std::string_view> pairs;  // Empty, or the second text of each.
  int64_t max_tokens = 0;                   // With the special tokens. 0 is no limit.
  int64_t first_index = 0;                  // By which errors name the first text.
};

class Tokenizer {
 public:
  explicit Tokenizer(const Setting& file, bool lowercases_first = false);

  // Whether a special token follows a single text.
  bool closes_texts() const { return post_processor_.single.items.back().id >= 0; }

  // On the threads of a CPU context. Many threads may call it. An error names the first text that is at fault.
  Tokens encode(const Context& context, const TextBatch& batch) const;

 private:
  void encode_range(const TextBatch& batch, size_t begin, size_t end, Tokens& tokens) const;
  // It may leave out tokens beyond `enough`.
  void encode_text(std::string_view text, size_t enough, WordCache& cache, Ids& ids) const;

  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  std::unique_ptr<SubwordModel> model_;
  PostProcessor post_processor_;
  AddedTokens raw_tokens_, normalized_tokens_;

  mutable Mutex mutex_;
  mutable std::list<WordCache> idle_caches_;
};

}  // namespace serrate::text
