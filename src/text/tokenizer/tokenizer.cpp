#include "text/tokenizer/tokenizer.hpp"

#include <atomic>
#include <exception>

#include "core/require.hpp"
#include "core/utf8.hpp"
#include "cpu/threads/parallel.hpp"
#include "text/tokenizer/unicode.hpp"
#include "text/tokenizer/word_encoder.hpp"

namespace serrate::text {
namespace {

// A thread takes about this many bytes of texts at a time.
constexpr size_t kChunkBytes = 8192;
constexpr size_t kMostIdleCaches = 64;

const Setting& checked_file(const Setting& file) {
  if (!file["model"]) file.reject("has no model, so it is not a tokenizer.json");
  // Callers say how to truncate, nothing is padded, and nothing is decoded.
  file.allow_only({"version", "added_tokens", "normalizer", "pre_tokenizer", "model", "post_processor", "truncation",
                   "padding", "decoder"});
  if (const Setting version = file["version"]; version.text_or("1.0") != "1.0") version.refuse_unknown();
  return file;
}

void require_sizes(std::span<const std::string_view> texts, const char* name, int64_t first_index) {
  for (size_t index = 0; index < texts.size(); ++index) {
    require_supported(texts[index].size() <= kMostTextBytes, "{}[{}] has {} bytes; a text may have at most {} MiB",
                      name, first_index + index, texts[index].size(), kMostTextBytes >> 20);
  }
}

// The longer text shrinks first. If both must, each gets half, and the odd token goes to the longer or the second.
void truncate(Ids& first, Ids& second, size_t room) {
  if (first.size() + second.size() <= room) return;
  Ids& longer = first.size() > second.size() ? first : second;
  Ids& shorter = &longer == &first ? second : first;
  shorter.resize(std::min(shorter.size(), room / 2));
  longer.resize(room - shorter.size());
}

size_t bytes_of(const TextBatch& batch, size_t begin, size_t end) {
  constexpr size_t kBytesForEachText = 16;
  size_t bytes = 0;
  for (size_t index = begin; index < end; ++index)
    bytes += kBytesForEachText + batch.texts[index].size() + (batch.pairs.empty() ? 0 : batch.pairs[index].size());
  return bytes;
}

// Where each chunk starts, and then the end. One thread takes one chunk, which needs no joining.
std::vector<size_t> cut_chunks(const TextBatch& batch, int threads) {
  if (threads == 1) return {0, batch.texts.size()};
  std::vector<size_t> starts;
  for (size_t index = 0, bytes = kChunkBytes; index < batch.texts.size(); ++index) {
    if (bytes >= kChunkBytes) {
      starts.push_back(index);
      bytes = 0;
    }
    bytes += bytes_of(batch, index, index + 1);
  }
  starts.push_back(batch.texts.size());
  return starts;
}

// Few texts have more than a token for two bytes, and pages that stay unused cost nothing.
void reserve(Tokens& tokens, const TextBatch& batch, size_t begin, size_t end) {
  size_t count = std::min(bytes_of(batch, begin, end) / 2, kMostTextBytes);
  if (batch.max_tokens > 0) count = std::min(count, std::min<size_t>(batch.max_tokens, count) * (end - begin));
  tokens.ids.reserve(count);
  tokens.type_ids.reserve(count);
  tokens.offsets.reserve(end - begin + 1);
}

Tokens join(std::vector<Tokens>& chunks) {
  if (chunks.size() == 1) return std::move(chunks[0]);
  Tokens all;
  size_t count = 0;
  for (const Tokens& chunk : chunks) count += chunk.ids.size();
  all.ids.reserve(count);
  all.type_ids.reserve(count);
  for (Tokens& chunk : chunks) {
    for (const int64_t end : std::span(chunk.offsets).subspan(1)) all.offsets.push_back(std::ssize(all.ids) + end);
    all.ids.insert(all.ids.end(), chunk.ids.begin(), chunk.ids.end());
    all.type_ids.insert(all.type_ids.end(), chunk.type_ids.begin(), chunk.type_ids.end());
    chunk = {};
  }
  return all;
}

}  // namespace

Tokenizer::Tokenizer(const Setting& file, bool lowercases_first)
    : normalizer_(checked_file(file)["normalizer"], lowercases_first),
      pre_tokenizer_(file["pre_tokenizer"], !normalizer_.is_empty()),
      model_(SubwordModel::read(file["model"], pre_tokenizer_.leaves_bytes())),
      post_processor_(file["post_processor"]),
      raw_tokens_(file["added_tokens"], model_->vocabulary, normalizer_, false),
      normalized_tokens_(file["added_tokens"], model_->vocabulary, normalizer_, true) {
  idle_caches_.emplace_back(*model_);
}

Tokens Tokenizer::encode(const Context& context, const TextBatch& batch) const {
  const bool has_pairs = !batch.pairs.empty();
  const size_t special = (has_pairs ? post_processor_.pair : post_processor_.single).special_tokens();
  require(batch.max_tokens == 0 || batch.max_tokens > static_cast<int64_t>(special),
          "max_tokens is {}; it must be more than the {} special tokens of {}", batch.max_tokens, special,
          has_pairs ? "a pair" : "a text");
  require_sizes(batch.texts, "texts", batch.first_index);
  require_sizes(batch.pairs, "pairs", batch.first_index);
  const std::vector<size_t> starts = cut_chunks(batch, context.processors());
  model_->prepare_for(bytes_of(batch, 0, batch.texts.size()) / context.processors());
  std::vector<Tokens> chunks(starts.size() - 1);
  std::vector<std::exception_ptr> errors(chunks.size());
  std::atomic<int64_t> a_failed_chunk = INT64_MAX;
  cpu::parallel_for(context, std::ssize(chunks), [&](int64_t chunk, int) {
    if (chunk > a_failed_chunk) return;
    try {
      encode_range(batch, starts[chunk], starts[chunk + 1], chunks[chunk]);
    } catch (...) {
      errors[chunk] = std::current_exception();
      a_failed_chunk = chunk;
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
  return join(chunks);
}

void Tokenizer::encode_range(const TextBatch& batch, size_t begin, size_t end, Tokens& tokens) const {
  std::list<WordCache> cache;
  if (const std::scoped_lock lock(mutex_); !idle_caches_.empty())
    cache.splice(cache.end(), idle_caches_, idle_caches_.begin());
  if (cache.empty()) cache.emplace_back(*model_);

  const bool has_pairs = !batch.pairs.empty();
  const Template& layout = has_pairs ? post_processor_.pair : post_processor_.single;
  const size_t room = batch.max_tokens == 0 ? SIZE_MAX : batch.max_tokens - layout.special_tokens();
  reserve(tokens, batch, begin, end);
  Ids first, second;
  for (size_t index = begin; index < end; ++index) {
    const auto encode_one = [&](std::string_view text, const char* name, Ids& ids) {
      try {
        // How a pair is cut depends on which text is longer, so both are counted to their ends.
        encode_text(text, has_pairs ? SIZE_MAX : room, cache.front(), ids);
      } catch (const Error& error) {
        fail(error.code(), "{}[{}] cannot be tokenized: {}", name, batch.first_index + index, error.what());
      }
    };
    encode_one(batch.texts[index], "texts", first);
    if (has_pairs) encode_one(batch.pairs[index], "pairs", second);
    truncate(first, second, room);
    for (const Template::Item& item : layout.items) {
      const Ids& text = item.id == Template::kFirstText ? first : second;
      item.id >= 0 ? tokens.ids.push_back(item.id)
                   : void(tokens.ids.insert(tokens.ids.end(), text.begin(), text.end()));
      tokens.type_ids.resize(tokens.ids.size(), item.type);
    }
    tokens.offsets.push_back(std::ssize(tokens.ids));
  }

  const std::scoped_lock lock(mutex_);
  if (idle_caches_.size() < kMostIdleCaches) idle_caches_.splice(idle_caches_.begin(), cache);
}

void Tokenizer::encode_text(std::string_view text, size_t enough, WordCache& cache, Ids& ids) const {
  const bool is_all_ascii = is_ascii(text);
  const size_t valid = is_all_ascii ? text.size() : utf8_prefix_bytes(text);
  require(valid == text.size(), "it is not UTF-8 from byte {} on", valid);
  ids.clear();
  WordEncoder words(*model_, pre_tokenizer_.leaves_bytes() && !model_->takes_bytes(), cache, enough, ids);
  const auto on_word = [&](std::string_view word) {
    pre_tokenizer_.leaves_gpt2_split() ? words.add_gpt2_words(word) : words.add(word);
  };
  const auto on_normalized = [&](std::string_view part) {
    if (ids.size() >= enough) return;
    pre_tokenizer_(part, part.data() == text.data(), std::ref(on_word));
    words.flush();
  };
  std::string normalized;
  const auto on_raw = [&](std::string_view part) {
    if (ids.size() >= enough) return;
    if (!normalizer_.is_empty() && !(is_all_ascii && normalizer_.keeps_ascii())) {
      normalizer_(normalized.assign(part));
      part = normalized;
    }
    normalized_tokens_.split(part, ids, std::ref(on_normalized));
  };
  raw_tokens_.split(text, ids, std::ref(on_raw));
}

}  // namespace serrate::text
