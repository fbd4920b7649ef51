// Starts from characters, and merges neighbours: the pair that is listed first, and of those the leftmost.
#include <memory_resource>
#include <queue>

#include "text/tokenizer/subword_model.hpp"
#include "text/tokenizer/unicode.hpp"

namespace serrate::text {
namespace {

struct Merge {
  static constexpr int32_t kNever = -1;

  int32_t left = kNoToken, right = kNoToken;
  int32_t rank = kNever;
  int32_t id = kNoToken;
};

// Open addressing, at most half full.
class MergeTable {
 public:
  explicit MergeTable(size_t count)
      : slots_(std::bit_ceil(2 * count + 2)), shift_(std::countl_zero(slots_.size()) + 1) {}

  void add(const Merge& merge) { slots_[slot(merge.left, merge.right)] = merge; }
  const Merge& find(int32_t left, int32_t right) const { return slots_[slot(left, right)]; }

 private:
  size_t slot(int32_t left, int32_t right) const {
    uint64_t hash = (static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right)) * 0x9E3779B97F4A7C15;
    hash = (hash ^ hash >> 32) * 0x9E3779B97F4A7C15;
    size_t at = hash >> shift_;
    while (slots_[at].rank != Merge::kNever && (slots_[at].left != left || slots_[at].right != right))
      at = (at + 1) & (slots_.size() - 1);
    return at;
  }

  std::vector<Merge> slots_;
  int shift_;
};

class BytePairEncoding : public SubwordModel {
 public:
  explicit BytePairEncoding(const Setting& setting)
      : SubwordModel(setting),
        prefix_(setting["continuing_subword_prefix"].text_or("")),
        suffix_(setting["end_of_word_suffix"].text_or("")),
        fuses_unknowns_(setting["fuse_unk"].flag_or(false)),
        has_byte_fallback_(setting["byte_fallback"].flag_or(false)),
        prefers_whole_words_(setting["ignore_merges"].flag_or(false)),
        merges_(setting["merges"].size()) {
    if (const Setting token = setting["unk_token"]) unknown_ = vocabulary.id_of(token.text(), token);
    int32_t rank = 0;
    setting["merges"].for_each_item([&](const Setting& merge) { add_merge(merge, rank++); });
    if (!prefers_whole_words_) find_whole_words(setting["vocab"]);
  }

  void encode(std::string_view word, Ids& ids) const override {
    const int32_t id = vocabulary.find(word);
    const bool is_whole = id != kNoToken && (prefers_whole_words_ || (id < std::ssize(is_whole_) && is_whole_[id]));
    is_whole ? ids.push_back(id) : merge_word(word, ids);
  }

 private:
  // Most words are one token, and merges are known to reach it.
  void find_whole_words(const Setting& tokens) {
    is_whole_.assign(vocabulary.size(), true);
    Ids ids;
    tokens.for_each_member([&](const std::string& token, const Setting& number) {
      const int32_t id = number.count();
      ids.clear();
      merge_word(token, ids);
      if (id < vocabulary.size() && (ids.size() != 1 || ids[0] != id)) is_whole_[id] = false;
    });
  }

  void merge_word(std::string_view word, Ids& ids) const {
    const auto first = std::ssize(ids);
    append_characters(word, ids);
    merge(ids.data() + first, static_cast<int32_t>(std::ssize(ids) - first));
    ids.erase(std::remove(ids.begin() + first, ids.end(), kNoToken), ids.end());
  }

  void add_merge(const Setting& merge, int32_t rank) {
    std::string_view left, right;
    if (merge.is_text()) {
      const std::string_view line = merge.text();
      if (line.starts_with("#version")) return;
      if (std::ranges::count(line, ' ') != 1) merge.reject("must be two tokens with a space between them");
      left = line.substr(0, line.find(' '));
      right = line.substr(left.size() + 1);
    } else {
      if (merge.size() != 2) merge.reject("must be two tokens");
      left = merge.item(0).text();
      right = merge.item(1).text();
    }
    const std::string merged = std::string(left).append(right.substr(std::min(prefix_.size(), right.size())));
    merges_.add({vocabulary.id_of(left, merge), vocabulary.id_of(right, merge), rank, vocabulary.id_of(merged, merge)});
  }

  void append_characters(std::string_view word, Ids& ids) const {
    // As in the tokenizers package, an unknown token waits for the next known character, even past bytes.
    bool owes_unknown = false;
    std::string affixed;
    for (size_t at = 0, end = 0; at < word.size(); at = end) {
      end += character_bytes(word[at]);
      std::string_view token = word.substr(at, end - at);
      if (!prefix_.empty() || !suffix_.empty()) {
        token = affixed.assign(at > 0 ? prefix_ : "").append(token).append(end == word.size() ? suffix_ : "");
      }
      const int32_t id = vocabulary.find(token);
      if (id == kNoToken && has_byte_fallback_ && vocabulary.append_bytes(token, ids)) continue;
      if (owes_unknown && (id != kNoToken || !fuses_unknowns_)) ids.push_back(unknown_);
      if (id != kNoToken) ids.push_back(id);
      owes_unknown = id == kNoToken && unknown_ != kNoToken;
    }
    if (owes_unknown) ids.push_back(unknown_);
  }

  // A token that was merged into the one on its left becomes kNoToken.
  void merge(int32_t* ids, int32_t count) const {
    struct Symbol {
      int32_t previous, next;
      int32_t rank, merged;  // Of its merge with the next.
    };
    std::array<std::byte, 4096> stack;  // Enough for a usual word.
    std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size(), std::pmr::new_delete_resource());
    std::pmr::vector<Symbol> symbols(count, &memory);
    // Each is a rank, then a place.
    std::pmr::vector<uint64_t> room(&memory);
    room.reserve(2 * static_cast<size_t>(count));
    std::priority_queue candidates(std::greater<>(), std::move(room));
    const auto consider = [&](int32_t at) {
      Symbol& symbol = symbols[at];
      const Merge found = symbol.next < count ? merges_.find(ids[at], ids[symbol.next]) : Merge{};
      symbol.rank = found.rank;
      symbol.merged = found.id;
      if (found.rank != Merge::kNever) candidates.push(static_cast<uint64_t>(found.rank) << 32 | at);
    };
    for (int32_t at = 0; at < count; ++at) {
      symbols[at].previous = at - 1;
      symbols[at].next = at + 1;
      consider(at);
    }
    while (!candidates.empty()) {
      const auto at = static_cast<int32_t>(candidates.top());
      const auto rank = static_cast<int32_t>(candidates.top() >> 32);
      candidates.pop();
      Symbol& symbol = symbols[at];
      if (symbol.rank != rank) continue;  // A neighbour has changed since.
      ids[at] = symbol.merged;
      ids[symbol.next] = kNoToken;
      symbols[symbol.next].rank = Merge::kNever;
      symbol.next = symbols[symbol.next].next;
      if (symbol.next < count) symbols[symbol.next].previous = at;
      if (symbol.previous >= 0) consider(symbol.previous);
      consider(at);
    }
  }

  std::string prefix_, suffix_;
  bool fuses_unknowns_, has_byte_fallback_, prefers_whole_words_;
  int32_t unknown_ = kNoToken;  // Without one, unknown characters are dropped.
  MergeTable merges_;
  std::vector<bool> is_whole_;  // By id.
};

}  // namespace

std::unique_ptr<SubwordModel> read_bpe(const Setting& setting) {
  setting.allow_only({"type", "vocab", "merges", "dropout", "unk_token", "continuing_subword_prefix",
                      "end_of_word_suffix", "fuse_unk", "byte_fallback", "ignore_merges"});
  if (const Setting dropout = setting["dropout"]; dropout && dropout.number() != 0) {
    dropout.refuse("makes the ids random; set it to null");
  }
  return std::make_unique<BytePairEncoding>(setting);
}

}  // namespace serrate::text
