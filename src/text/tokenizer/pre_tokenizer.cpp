#include "text/tokenizer/pre_tokenizer.hpp"

#include <fmt/core.h>

#include <utility>

#include "text/tokenizer/gpt2_words.hpp"
#include "text/tokenizer/pattern.hpp"
#include "text/tokenizer/pattern_syntax.hpp"
#include "text/tokenizer/qwen_words.hpp"
#include "text/tokenizer/stages.hpp"
#include "text/tokenizer/unicode.hpp"

namespace serrate::text {
namespace {

// What becomes of a delimiter.
enum class Behavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

Behavior read_behavior(const Setting& setting) {
  constexpr std::string_view kNames[] = {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"};
  const auto* const name = std::ranges::find(kNames, setting.text());
  if (name == std::end(kNames)) setting.refuse_unknown();
  return static_cast<Behavior>(name - kNames);
}

bool joins(Behavior behavior, bool follows_delimiter, bool is_delimiter) {
  if (behavior == Behavior::kMergedWithPrevious) return is_delimiter && !follows_delimiter;
  if (behavior == Behavior::kMergedWithNext) return follows_delimiter && !is_delimiter;
  return behavior == Behavior::kContiguous && follows_delimiter == is_delimiter;
}

// The pattern finds the delimiters, or if `is_inverted` what lies between them.
PreTokenizer::Stage split_by(Pattern pattern, Behavior behavior, bool is_inverted = false) {
  return [=, pattern = std::move(pattern)](std::string_view text, bool, const OnWord& on_word) {
    size_t word_begin = 0, word_end = 0;
    bool follows_delimiter = false;
    const auto end_word = [&] {
      if (word_begin < word_end && !(follows_delimiter && behavior == Behavior::kRemoved)) {
        on_word(text.substr(word_begin, word_end - word_begin));
      }
      word_begin = word_end;
    };
    const auto add = [&](size_t end, bool is_delimiter) {
      if (!joins(behavior, follows_delimiter, is_delimiter)) end_word();
      word_end = end;
      follows_delimiter = is_delimiter;
    };
    const auto on_match = [&](size_t begin, size_t end) {
      if (word_end < begin) add(begin, is_inverted);
      add(end, !is_inverted);
    };
    pattern(text, std::ref(on_match));
    if (word_end < text.size()) add(text.size(), is_inverted);
    end_word();
  };
}

void each_punctuation(std::string_view text, const OnMatch& on_match) {
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    if (has(next_point(text, end), kPunctuation)) on_match(begin, end);
  }
}

void each_numeric(std::string_view text, const OnMatch& on_match) {
  const auto may_be_numeric = [](const char* address) {
    const auto bytes = load_as<Bytes>(address);
    return is_between(bytes, '0', '9') | (bytes >= 0x80);
  };
  for (size_t begin = 0, end = 0; (begin = end = skip_unflagged(text, end, 0, may_be_numeric)) < text.size();) {
    if (has(next_point(text, end), kNumeric)) on_match(begin, end);
  }
}

// Splits at whitespace, which goes, and around the characters that have a property of `isolated`.
PreTokenizer::Stage split_at_whitespace(uint16_t isolated) {
  return [=](std::string_view text, bool, const OnWord& on_word) {
    size_t word = 0;
    for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
      const int found = properties_of(next_point(text, end)) & (kWhitespace | isolated);
      if (found == 0) continue;
      if (word < begin) on_word(text.substr(word, begin - word));
      if ((found & kWhitespace) == 0) on_word(text.substr(begin, end - begin));
      word = end;
    }
    if (word < text.size()) on_word(text.substr(word));
  };
}

// Spaces become a marker, with which each word starts.
PreTokenizer::Stage read_metaspace(const Setting& setting, bool knows_start) {
  setting.allow_only({"type", "replacement", "str_rep", "add_prefix_space", "prepend_scheme", "split"});
  const std::string marker = setting["replacement"].text();
  if (marker.empty() || character_bytes(marker[0]) != marker.size())
    setting["replacement"].reject("must be one character");
  const Setting named = setting["prepend_scheme"];
  const std::string scheme = setting["add_prefix_space"].flag_or(true) ? named.text_or("always") : "never";
  if (scheme != "always" && scheme != "never" && scheme != "first") named.refuse_unknown();
  if (scheme == "first" && !knows_start)
    named.refuse("is 'first', which serrate takes only with no normalizer or pre-tokenizer before it");
  return [marker, always = scheme == "always", first = scheme == "first", splits = setting["split"].flag_or(true)](
             std::string_view text, bool starts_text, const OnWord& on_word) {
    std::string word;
    if ((always || (first && starts_text)) && text[0] != ' ' && !text.starts_with(marker)) word = marker;
    for (size_t at = 0; at < text.size();) {
      if (text[at] != ' ' && (text[at] != marker[0] || !text.substr(at).starts_with(marker))) {
        word += text[at++];
        continue;
      }
      if (splits && !word.empty()) {
        on_word(word);
        word.clear();
      }
      word += marker;
      at += text[at] == ' ' ? 1 : marker.size();
    }
    on_word(word);
  };
}

void split_as_gpt2(std::string_view text, bool, const OnWord& on_word) {
  for_each_gpt2_word(text, [&](std::string_view word, const char*) {
    on_word(word);
    return true;
  });
}

void add_prefix_space(std::string_view text, bool, const OnWord& on_word) {
  text[0] == ' ' ? on_word(text) : on_word(std::string(1, ' ').append(text));
}

PreTokenizer::Stage read_splitter(const Setting& setting) {
  const std::string& type = setting["type"].text();
  if (type == "Split") {
    setting.allow_only({"type", "pattern", "behavior", "invert"});
    const Behavior behavior = read_behavior(setting["behavior"]);
    // Reading it also checks the setting.
    PreTokenizer::Stage general = split_by(read_pattern(setting["pattern"]), behavior, setting["invert"].flag());
    PreTokenizer::Stage quick = split_as_qwen(setting["pattern"]["Regex"].text_or(""));
    return quick && behavior == Behavior::kIsolated ? quick : general;
  }
  if (type == "Punctuation") {
    setting.allow_only({"type", "behavior"});
    return split_by(each_punctuation, setting["behavior"] ? read_behavior(setting["behavior"]) : Behavior::kIsolated);
  }
  if (type == "Digits") {
    setting.allow_only({"type", "individual_digits"});
    return split_by(each_numeric, setting["individual_digits"].flag() ? Behavior::kIsolated : Behavior::kContiguous);
  }
  PreTokenizer::Stage stage;
  if (type == "BertPreTokenizer") stage = split_at_whitespace(kPunctuation);
  if (type == "WhitespaceSplit") stage = split_at_whitespace(0);
  if (type == "Whitespace")
    stage = split_by(own_pattern(fmt::format("[{0}]+|[^{0}{1}]+", word_characters(), kWhitespaceCharacters)),
                     Behavior::kRemoved, true);
  if (!stage) setting["type"].refuse_unknown();
  setting.allow_only({"type"});
  return stage;
}

// Hands each word of one stage to the next.
struct Chain {
  const PreTokenizer::Stage* stage;
  const PreTokenizer::Stage* last;
  const OnWord& on_word;

  void operator()(std::string_view text, bool starts_text = false) const {
    if (stage == last) return (*stage)(text, starts_text, on_word);
    const Chain rest{stage + 1, last, on_word};
    (*stage)(text, starts_text, std::ref(rest));
  }
};

// The 68 bytes that do not print take the characters from U+0100 on.
constexpr char32_t spelling_of(uint8_t byte) {
  const bool prints = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
  return prints ? byte : byte <= 0x20 ? 0x100 + byte : byte == 0xAD ? 0x143 : 0x121 + (byte - 0x7F);
}

}  // namespace

std::string spell_bytes(std::string_view word) {
  std::string spelt;
  for (const uint8_t byte : word) append(spelt, spelling_of(byte));
  return spelt;
}

std::string unspell_bytes(std::string_view token) {
  std::string word;
  for (size_t at = 0; at < token.size();) {
    const char32_t point = next_point(token, at);
    const auto byte = static_cast<uint8_t>(point <= 0x120 ? point : point == 0x143 ? 0xAD : 0x7F + (point - 0x121));
    if (spelling_of(byte) != point) return "";
    word += static_cast<char>(byte);
  }
  return word;
}

PreTokenizer::PreTokenizer(const Setting& setting, bool has_normalizer) {
  bool changes_words = false;
  for_each_stage(setting, "pretokenizers", [&](const Setting& stage) {
    const std::string& type = stage["type"].text();
    if (std::exchange(leaves_gpt2_split_, false)) stages_.emplace_back(split_as_gpt2);
    if (std::exchange(leaves_bytes_, type == "ByteLevel")) {
      stages_.emplace_back([](std::string_view text, bool, const OnWord& on_word) { on_word(spell_bytes(text)); });
    }
    if (type != "ByteLevel" && type != "Metaspace") return stages_.push_back(read_splitter(stage));
    // Each may make a text several times as long.
    if (std::exchange(changes_words, true)) stage.refuse("is a second ByteLevel or Metaspace stage");
    if (type == "Metaspace") return stages_.push_back(read_metaspace(stage, !has_normalizer && stages_.empty()));
    stage.allow_only({"type", "add_prefix_space", "trim_offsets", "use_regex"});
    if (stage["add_prefix_space"].flag()) stages_.emplace_back(add_prefix_space);
    leaves_gpt2_split_ = stage["use_regex"].flag_or(true);
  });
}

void PreTokenizer::operator()(std::string_view part, bool starts_text, const OnWord& on_word) const {
  stages_.empty() ? on_word(part) : Chain{&stages_.front(), &stages_.back(), on_word}(part, starts_text);
}

}  // namespace serrate::text
