#include "text/tokenizer/normalizer.hpp"

#include <array>

#include "text/tokenizer/pattern.hpp"
#include "text/tokenizer/stages.hpp"
#include "text/tokenizer/unicode.hpp"

namespace serrate::text {
namespace {

// write(result, point) appends what becomes of each character that changes(point).
template <class Changes, class Write>
void rewrite(std::string& text, const Changes& changes, const Write& write) {
  std::string result;
  size_t copied = 0;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    const char32_t point = next_point(text, end);
    if (!changes(point)) continue;
    if (copied == 0) result.reserve(text.size());
    write(result.append(text, copied, begin - copied), point);
    copied = end;
  }
  if (copied > 0) text = std::move(result.append(text, copied));
}

void drop(std::string& text, Property property) {
  rewrite(
      text, [=](char32_t point) { return has(point, property); }, [](std::string&, char32_t) {});
}

void lowercase(std::string& text) {
  rewrite(
      text, [](char32_t point) { return has(point, kHasLowercase); }, append_lowercase);
}

bool is_cjk_ideograph(char32_t point) {
  // The extension that starts at U+2B820 starts at U+2B920 in the tokenizers package.
  constexpr char32_t kRanges[][2] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
                                     {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
  return point >= kRanges[0][0] &&
         std::ranges::any_of(kRanges, [=](const auto& range) { return point >= range[0] && point <= range[1]; });
}

class BertNormalizer {
 public:
  explicit BertNormalizer(const Setting& setting)
      : cleans_(setting["clean_text"].flag()),
        spaces_ideographs_(setting["handle_chinese_chars"].flag()),
        lowercases_(setting["lowercase"].flag()),
        strips_accents_(setting["strip_accents"].flag_or(lowercases_)) {
    setting.allow_only({"type", "clean_text", "handle_chinese_chars", "strip_accents", "lowercase"});
    for (size_t letter = 0; letter < of_ascii_.size(); ++letter) {
      std::string text(1, static_cast<char>(letter));
      normalize(text);
      of_ascii_[letter] = text.empty() ? kDropped : text[0];
    }
  }

  void operator()(std::string& text) const {
    if (!is_ascii(text)) return normalize(text);
    for (char& letter : text) letter = of_ascii_[letter];
    std::erase(text, kDropped);
  }

 private:
  static constexpr char kDropped = '\xFF';

  void normalize(std::string& text) const {
    const auto changes = [this](char32_t point) {
      return (cleans_ && point != ' ' && (properties_of(point) & (kControl | kWhitespace)) != 0) ||
             (spaces_ideographs_ && is_cjk_ideograph(point));
    };
    rewrite(text, changes, [](std::string& result, char32_t point) {
      if (has(point, kControl)) return;
      result += ' ';
      if (has(point, kWhitespace)) return;
      append(result, point);
      result += ' ';
    });
    if (strips_accents_) {
      normalize_unicode(text, false, false);
      drop(text, kNonspacingMark);
    }
    if (lowercases_) lowercase(text);
  }

  bool cleans_, spaces_ideographs_, lowercases_, strips_accents_;
  std::array<char, 128> of_ascii_{};
};

Normalizer::Stage read_replace(const Setting& setting) {
  setting.allow_only({"type", "pattern", "content"});
  return [pattern = read_pattern(setting["pattern"]), content = setting["content"].text()](std::string& text) {
    std::string result;
    size_t copied = 0;
    pattern(text, [&](size_t begin, size_t end) {
      require_normalized_size(result.append(text, copied, begin - copied).append(content).size());
      copied = end;
    });
    text = std::move(result.append(text, copied));
  };
}

Normalizer::Stage read_normalizer(const Setting& setting) {
  const std::string& type = setting["type"].text();
  if (type == "BertNormalizer") return BertNormalizer(setting);
  if (type == "Replace") return read_replace(setting);
  if (type == "Precompiled") {
    setting.allow_only({"type", "precompiled_charsmap"});
    return read_character_map(setting["precompiled_charsmap"]);
  }
  if (type == "Prepend") {
    setting.allow_only({"type", "prepend"});
    return [prefix = setting["prepend"].text()](std::string& text) { text.insert(0, prefix); };
  }
  if (type == "Strip") {
    setting.allow_only({"type", "strip_left", "strip_right"});
    return [left = setting["strip_left"].flag(), right = setting["strip_right"].flag()](std::string& text) {
      if (right) text.resize(text.size() - trailing_whitespace(text));
      if (left) text.erase(0, leading_whitespace(text));
    };
  }
  Normalizer::Stage stage;
  if (type == "Lowercase") stage = lowercase;
  if (type == "StripAccents") stage = [](std::string& text) { drop(text, kMark); };
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    stage = [composes = type.back() == 'C', is_compatible = type[2] == 'K'](std::string& text) {
      normalize_unicode(text, composes, is_compatible);
    };
  }
  if (!stage) setting["type"].refuse_unknown();
  setting.allow_only({"type"});
  return stage;
}

}  // namespace

Normalizer::Normalizer(const Setting& setting, bool lowercases_first) : keeps_ascii_(!lowercases_first) {
  if (lowercases_first) stages_.emplace_back(lowercase);
  for_each_stage(setting, "normalizers", [&](const Setting& stage) {
    stages_.push_back(read_normalizer(stage));
    keeps_ascii_ = keeps_ascii_ && stage["type"].text().starts_with("NF");
  });
}

void Normalizer::operator()(std::string& text) const {
  for (const Stage& stage : stages_) {
    if (text.empty()) return;
    stage(text);
    require_normalized_size(text.size());
  }
}

}  // namespace serrate::text
