#include "text/tokenizer/subword_model.hpp"

#include "core/text.hpp"

namespace serrate::text {
namespace {

std::vector<Trie::Entry> read_entries(const Setting& setting) {
  std::vector<Trie::Entry> entries;
  const auto add = [&](const std::string& token, int32_t id, const Setting& place) {
    if (token.size() > kMostTokenBytes) place.refuse(fmt::format("is a token of over {} bytes", kMostTokenBytes));
    entries.push_back({token, id});
  };
  if (setting.is_list()) {
    setting.for_each_item(
        [&](const Setting& pair) { add(pair.item(0).text(), static_cast<int32_t>(entries.size()), pair); });
  } else {
    setting.for_each_member([&](const std::string& token, const Setting& id) { add(token, id.count(), id); });
  }
  return entries;
}

}  // namespace

Vocabulary::Vocabulary(const Setting& setting) : Vocabulary(read_entries(setting)) {}

Vocabulary::Vocabulary(const std::vector<Entry>& entries) : Trie(entries), size_(static_cast<int32_t>(entries.size())) {
  for (size_t byte = 0; byte < of_bytes_.size(); ++byte) of_bytes_[byte] = find(fmt::format("<0x{:02X}>", byte));
}

int32_t Vocabulary::id_of(std::string_view token, const Setting& setting) const {
  const int32_t id = find(token);
  if (id == kNoToken)
    setting.reject(fmt::format("needs the token '{}', which the vocabulary lacks", shortened(token, 80)));
  return id;
}

bool Vocabulary::append_bytes(std::string_view text, Ids& ids) const {
  if (std::ranges::any_of(text, [&](uint8_t byte) { return of_bytes_[byte] == kNoToken; })) return false;
  for (const uint8_t byte : text) ids.push_back(of_bytes_[byte]);
  return true;
}

std::unique_ptr<SubwordModel> SubwordModel::read(const Setting& setting, bool are_bytes) {
  // Older files leave the type out.
  const char* const implied = setting["merges"] ? "BPE" : setting["vocab"].is_list() ? "Unigram" : "WordPiece";
  const std::string type = setting["type"].text_or(implied);
  if (type == "WordPiece") return read_wordpiece(setting);
  if (type == "BPE") return read_bpe(setting, are_bytes);
  if (type == "Unigram") return read_unigram(setting);
  setting["type"].refuse_unknown();
}

}  // namespace serrate::text
