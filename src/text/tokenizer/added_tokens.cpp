#include "text/tokenizer/added_tokens.hpp"

#include <fmt/core.h>

#include <deque>
#include <map>
#include <utility>

#include "text/tokenizer/pattern_syntax.hpp"
#include "text/tokenizer/unicode.hpp"

namespace serrate::text {
namespace {

size_t two_bytes(uint8_t first, uint8_t second) { return size_t{first} << 8 | second; }

}  // namespace

AddedTokens::AddedTokens(const Setting& list, const Vocabulary& vocabulary, const Normalizer& normalizer,
                         bool are_normalized) {
  if (!list) return;
  // The tokenizers package numbers new tokens itself, whatever ids the file gives them. Of repeats, the last counts.
  std::map<std::string_view, int32_t> new_ids;
  std::map<std::string_view, size_t> repeats;
  list.for_each_item([&](const Setting& token) { ++repeats[token["content"].text()]; });
  std::deque<std::string> contents;
  std::vector<Trie::Entry> entries;
  list.for_each_item([&](const Setting& token) {
    token.allow_only({"id", "content", "single_word", "lstrip", "rstrip", "normalized", "special"});
    const std::string& given = token["content"].text();
    if (given.empty()) return;
    int32_t id = vocabulary.find(given);
    if (id == kNoToken) id = new_ids.emplace(given, vocabulary.size() + std::ssize(new_ids)).first->second;
    if (--repeats[given] > 0 || token["normalized"].flag() != are_normalized) return;
    std::string& content = contents.emplace_back(given);
    if (are_normalized && content.size() <= kMostTokenBytes) normalizer(content);
    if (content.size() > kMostTokenBytes) token.refuse(fmt::format("is a token of over {} bytes", kMostTokenBytes));
    if (content.empty()) token.refuse("is a token that the normalizer removes");
    for (int second = 0; second < 256; ++second) {
      if (content.size() == 1 || second == static_cast<uint8_t>(content[1]))
        starts_token_[two_bytes(content[0], second)] = true;
    }
    entries.push_back({content, static_cast<int32_t>(tokens_.size())});
    tokens_.push_back({id, token["single_word"].flag(), token["lstrip"].flag(), token["rstrip"].flag()});
  });
  places_ = Trie(std::move(entries));
  find_openings();
  if (std::ranges::any_of(tokens_, &Token::is_whole_word))
    word_character_ = own_pattern(fmt::format("[{}]", word_characters()));
}

void AddedTokens::find_openings() {
  constexpr size_t kMostOpenings = 8;
  const auto lanes = [](int byte) { return Bytes{} + static_cast<uint8_t>(byte); };
  for (int first = 0; first < 256; ++first) {
    int least = 0, most = 255;
    while (least <= most && !starts_token_[two_bytes(first, least)]) ++least;
    while (least <= most && !starts_token_[two_bytes(first, most)]) --most;
    if (least <= most) openings_.push_back({lanes(first), lanes(least), lanes(most - least)});
  }
  if (openings_.size() > kMostOpenings) openings_.clear();
}

size_t AddedTokens::next_candidate(std::string_view text, size_t at) const {
  const auto opens = [this](const char* bytes) {
    const auto first = load_as<Bytes>(bytes), second = load_as<Bytes>(bytes + 1);
    ByteFlags flags{};
    for (const Opening& opening : openings_)
      flags |= (first == opening.first) & (second - opening.least <= opening.span);
    return flags;
  };
  for (; at < text.size(); ++at) {
    if (!openings_.empty()) at = skip_unflagged(text, at, 1, opens);
    if (starts_token_[two_bytes(text[at], at + 1 < text.size() ? text[at + 1] : 0)]) break;
  }
  return at;
}

bool AddedTokens::is_within_word(std::string_view before, std::string_view after) const {
  bool found = false;
  const OnMatch note = [&](size_t, size_t) { found = true; };
  if (!before.empty()) word_character_(last_character(before), note);
  if (!after.empty()) word_character_(after.substr(0, character_bytes(after[0])), note);
  return found;
}

void AddedTokens::split(std::string_view text, Ids& ids, const std::function<void(std::string_view)>& on_part) const {
  size_t done = 0;
  for (size_t at = tokens_.empty() ? text.size() : 0; (at = next_candidate(text, at)) < text.size();) {
    const Trie::Match match = places_.longest_prefix(text.substr(at));
    if (match.id == kNoToken) {
      ++at;
      continue;
    }
    const Token& token = tokens_[match.id];
    const size_t begin = std::exchange(at, at + match.bytes);
    if (token.is_whole_word && is_within_word(text.substr(0, begin), text.substr(at))) continue;
    if (done < begin) {
      std::string_view part = text.substr(done, begin - done);
      if (token.strips_left) part.remove_suffix(trailing_whitespace(part));
      if (!part.empty()) on_part(part);
    }
    if (token.strips_left && at <= done) continue;  // The token before has stripped it.
    ids.push_back(token.id);
    // Within whitespace that was stripped already, the end of it is known.
    done = !token.strips_right ? at : at <= done ? done : at + leading_whitespace(text.substr(at));
  }
  if (done < text.size()) on_part(text.substr(done));
}

}  // namespace serrate::text
