// Takes the longest token again and again. A word that is too long, or has a rest that none starts, is unknown.
#include "text/tokenizer/subword_model.hpp"
#include "text/tokenizer/unicode.hpp"

namespace serrate::text {
namespace {

class WordPiece : public SubwordModel {
 public:
  explicit WordPiece(const Setting& setting)
      : SubwordModel(setting),
        unknown_(vocabulary.id_of(setting["unk_token"].text(), setting["unk_token"])),
        continuations_(vocabulary.branch(setting["continuing_subword_prefix"].text())),
        most_characters_(setting["max_input_chars_per_word"].count()) {}

  void encode(std::string_view word, Ids& ids) const override {
    if (std::ranges::count_if(word, starts_character) > most_characters_) return ids.push_back(unknown_);
    const size_t first = ids.size();
    for (Trie::Branch branch = Trie::kRoot; !word.empty(); branch = continuations_) {
      const Trie::Match match = vocabulary.longest_prefix(word, branch);
      if (match.id == kNoToken) {
        ids.resize(first);
        return ids.push_back(unknown_);
      }
      ids.push_back(match.id);
      word.remove_prefix(match.bytes);
    }
  }

 private:
  int32_t unknown_;
  Trie::Branch continuations_;
  int32_t most_characters_;
};

}  // namespace

std::unique_ptr<SubwordModel> read_wordpiece(const Setting& setting) {
  setting.allow_only({"type", "vocab", "unk_token", "continuing_subword_prefix", "max_input_chars_per_word"});
  return std::make_unique<WordPiece>(setting);
}

}  // namespace serrate::text
