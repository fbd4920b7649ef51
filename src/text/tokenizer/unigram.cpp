// Takes the tokens whose scores have the greatest sum.
#include <charconv>
#include <cmath>

#include "core/require.hpp"
#include "text/tokenizer/subword_model.hpp"
#include "text/tokenizer/unicode.hpp"

namespace serrate::text {
namespace {

// The tokenizers package reads a number as its digits times a power of ten, which rounds twice. Those last bits decide
// between paths that would tie, as in a run of dashes.
double with_rounded_digits(double score) {
  char text[32];
  const std::string_view written(
      text, std::to_chars(text, std::end(text), std::abs(score), std::chars_format::scientific).ptr);
  const size_t exponent_at = written.find('e');
  uint64_t digits = 0;
  int exponent = std::stoi(std::string(written.substr(exponent_at + 1))) + 1;
  for (const char digit : written.substr(0, exponent_at)) {
    if (digit == '.') continue;
    digits = 10 * digits + (digit - '0');
    --exponent;
  }
  if (std::abs(exponent) > 300) return score;
  const double power = std::pow(10.0, std::abs(exponent));
  return std::copysign(exponent < 0 ? static_cast<double>(digits) / power : static_cast<double>(digits) * power, score);
}

class Unigram : public SubwordModel {
 public:
  explicit Unigram(const Setting& setting)
      : SubwordModel(setting), has_byte_fallback_(setting["byte_fallback"].flag_or(false)) {
    constexpr double kUnknownPenalty = 10;
    setting["vocab"].for_each_item(
        [&](const Setting& pair) { scores_.push_back(with_rounded_digits(pair.item(1).number())); });
    if (scores_.empty()) setting["vocab"].reject("is empty");
    unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
    if (const Setting id = setting["unk_id"]) {
      unknown_ = id.count();
      if (unknown_ >= vocabulary.size()) id.reject("lies beyond the vocabulary");
    }
  }

  void encode(std::string_view word, Ids& ids) const override {
    const std::vector<Path> paths = best_paths(word);
    const auto first = std::ssize(ids);
    // From the end. Neighbouring unknown characters become one token, or their bytes.
    for (size_t end = word.size(), begin = 0; end > 0; end = begin) {
      begin = end - paths[end].bytes;
      if (paths[end].id != unknown_) {
        ids.push_back(paths[end].id);
        continue;
      }
      while (begin > 0 && paths[begin].id == unknown_) begin -= paths[begin].bytes;
      const std::string_view unknown = word.substr(begin, end - begin);
      const int32_t id = vocabulary.find(unknown);
      if (id == kNoToken && has_byte_fallback_ && vocabulary.append_bytes(unknown, ids)) {
        std::reverse(ids.end() - std::ssize(unknown), ids.end());
      } else {
        ids.push_back(id == kNoToken ? unknown_ : id);
      }
    }
    std::reverse(ids.begin() + first, ids.end());
  }

 private:
  // The best way to some place in a word, by its last token.
  struct Path {
    double score = 0;
    int32_t id = kNoToken;
    uint32_t bytes = 0;
  };

  std::vector<Path> best_paths(std::string_view word) const {
    std::vector<Path> paths(word.size() + 1);
    for (size_t at = 0; at < word.size(); at += character_bytes(word[at])) {
      const auto improves = [&](size_t bytes, double score) {
        return paths[at + bytes].bytes == 0 || paths[at].score + score > paths[at + bytes].score;
      };
      const auto take = [&](size_t bytes, int32_t id, double score) {
        paths[at + bytes] = {paths[at].score + score, id, static_cast<uint32_t>(bytes)};
      };
      const size_t character = character_bytes(word[at]);
      bool is_known = false;
      vocabulary.for_each_prefix(word.substr(at), Trie::kRoot, [&](size_t bytes, int32_t id) {
        is_known = is_known || bytes == character;
        if (improves(bytes, scores_[id])) take(bytes, id, scores_[id]);
      });
      if (is_known || !improves(character, unknown_score_)) continue;
      require(unknown_ != kNoToken, "it has '{}', which the vocabulary lacks, and the tokenizer has no unknown token",
              word.substr(at, character));
      take(character, unknown_, unknown_score_);
    }
    return paths;
  }

  bool has_byte_fallback_;
  std::vector<double> scores_;
  double unknown_score_;
  int32_t unknown_ = kNoToken;
};

}  // namespace

std::unique_ptr<SubwordModel> read_unigram(const Setting& setting) {
  setting.allow_only({"type", "vocab", "unk_id", "byte_fallback"});
  return std::make_unique<Unigram>(setting);
}

}  // namespace serrate::text
