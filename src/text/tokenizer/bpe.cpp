// Starts from characters, and merges neighbours: the pair that is listed first, and of those the leftmost.
#include <memory_resource>
#include <queue>

#include "text/tokenizer/merge_table.hpp"
#include "text/tokenizer/pre_tokenizer.hpp"
#include "text/tokenizer/subword_model.hpp"
#include "text/tokenizer/unicode.hpp"

namespace serrate::text {
namespace {

class BytePairEncoding : public SubwordModel {
 public:
  BytePairEncoding(const Setting& setting, bool takes_bytes)
      : SubwordModel(setting),
        prefix_(setting["continuing_subword_prefix"].text_or("")),
        suffix_(setting["end_of_word_suffix"].text_or("")),
        takes_bytes_(takes_bytes),
        fuses_unknowns_(setting["fuse_unk"].flag_or(false)),
        has_byte_fallback_(setting["byte_fallback"].flag_or(false)),
        prefers_whole_words_(setting["ignore_merges"].flag_or(false)),
        merges_(read_merges(setting["merges"])) {
    if (const Setting token = setting["unk_token"]) unknown_ = vocabulary.id_of(token.text(), token);
    of_bytes_.fill(kNoToken);
    for (int byte = 0; byte < (takes_bytes ? 256 : 128) && prefix_.empty() && suffix_.empty(); ++byte)
      of_bytes_[byte] = vocabulary.find(spelt(std::string(1, static_cast<char>(byte))));
    find_whole_words(setting["vocab"]);
  }

  bool takes_bytes() const override { return takes_bytes_; }

  void prepare_for(size_t text_bytes) const override { merges_.prepare_for(text_bytes); }

  void encode(std::string_view word, Ids& ids) const override {
    const int32_t id = prefers_whole_words_ ? vocabulary.find(spelt(word)) : kNoToken;
    id != kNoToken ? ids.push_back(id) : merge_word(word, ids);
  }

 private:
  // With an end on each side, a word of this many has a bit for each.
  static constexpr int32_t kFewSymbols = 62;

  std::string spelt(std::string_view word) const { return takes_bytes_ ? spell_bytes(word) : std::string(word); }

  // Most words are one token. Training numbers tokens as it finds them, so the commonest come first.
  void find_whole_words(const Setting& tokens) {
    constexpr int32_t kMostWholeWords = 1 << 16;
    Ids ids;
    tokens.for_each_member([&](const std::string& token, const Setting& id) {
      if (id.count() >= kMostWholeWords) return;
      const std::string word = takes_bytes_ ? unspell_bytes(token) : token;
      if (word.empty() || word.size() > ShortWord::kMostBytes) return;
      ids.clear();
      encode(word, ids);
      if (ids.size() == 1) whole_words.push_back({ShortWord::of(word), ids[0]});
    });
    std::ranges::sort(whole_words, {}, &WholeWord::id);
  }

  void merge_word(std::string_view word, Ids& ids) const {
    const auto first = std::ssize(ids);
    if (std::ranges::all_of(word, [&](uint8_t byte) { return of_bytes_[byte] != kNoToken; })) {
      for (const uint8_t byte : word) ids.push_back(of_bytes_[byte]);
    } else {
      append_characters(spelt(word), ids);
    }
    const auto count = static_cast<int32_t>(std::ssize(ids) - first);
    if (count <= kFewSymbols) return ids.resize(first + merge_few(ids.data() + first, count));
    merge_many(ids.data() + first, count);
    ids.erase(std::remove(ids.begin() + first, ids.end(), kNoToken), ids.end());
  }

  std::vector<Merge> read_merges(const Setting& list) const {
    std::vector<Merge> merges;
    merges.reserve(list.size());
    list.for_each_item([&](const Setting& merge) { add_merge(merge, merges); });
    return merges;
  }

  void add_merge(const Setting& merge, std::vector<Merge>& merges) const {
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
    merges.push_back({vocabulary.id_of(left, merge), vocabulary.id_of(right, merge),
                      static_cast<int32_t>(merges.size()), vocabulary.id_of(merged, merge)});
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

  // Gives how many are left. For so few, a scan with no branches beats a heap.
  int32_t merge_few(int32_t* ids, int32_t count) const {
    constexpr uint32_t kNone = static_cast<uint32_t>(Merge::kNever) << 6;
    // Of each symbol's merge with the next: the rank and then the place, and the result.
    uint32_t order[kFewSymbols + 2 + 8];
    int32_t merged[kFewSymbols + 2];
    int32_t symbols[kFewSymbols + 2];
    const auto consider = [&](int at, int next) {
      const Merge merge = merges_.find(symbols[at], symbols[next]);
      order[at] = static_cast<uint32_t>(merge.rank) << 6 | at;
      merged[at] = merge.id;
    };
    std::copy_n(ids, count, symbols + 1);
    symbols[0] = symbols[count + 1] = kNoToken;
    for (int at = 1; at < count; ++at) consider(at, at + 1);
    std::fill_n(order + count, 8, kNone);
    uint64_t present = ~uint64_t{0} >> (kFewSymbols - count);
    const auto after = [&](int at) { return at + 1 + std::countr_zero(present >> 1 >> at); };
    while (true) {
      uint32_t best = kNone;
      for (const uint32_t* eight = order + 1; eight < order + count; eight += 8) {
        const auto of_four = [](const uint32_t* four) {
          return std::min(std::min(four[0], four[1]), std::min(four[2], four[3]));
        };
        best = std::min(best, std::min(of_four(eight), of_four(eight + 4)));
      }
      if (best == kNone) break;
      const int at = static_cast<int>(best % 64), gone = after(at);
      symbols[at] = merged[at];
      order[gone] = kNone;
      present ^= uint64_t{1} << gone;
      consider(at - 1 - std::countl_zero(present << (64 - at)), at);
      consider(at, after(at));
    }
    int32_t left = 0;
    for (int at = after(0); at <= count; at = after(at)) ids[left++] = symbols[at];
    return left;
  }

  // A token that was merged into the one on its left becomes kNoToken.
  void merge_many(int32_t* ids, int32_t count) const {
    struct Symbol {
      int32_t previous, next;
      int32_t rank, merged;  // Of its merge with the next.
    };
    std::array<std::byte, 8192> stack;  // Enough for most words.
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
  bool takes_bytes_, fuses_unknowns_, has_byte_fallback_, prefers_whole_words_;
  int32_t unknown_ = kNoToken;         // Without one, unknown characters are dropped.
  std::array<int32_t, 256> of_bytes_;  // Of those that are a whole character, and the same token anywhere in a word.
  MergeTable merges_;
};

}  // namespace

std::unique_ptr<SubwordModel> read_bpe(const Setting& setting, bool are_bytes) {
  setting.allow_only({"type", "vocab", "merges", "dropout", "unk_token", "continuing_subword_prefix",
                      "end_of_word_suffix", "fuse_unk", "byte_fallback", "ignore_merges"});
  if (const Setting dropout = setting["dropout"]; dropout && dropout.number() != 0) {
    dropout.refuse("makes the ids random; set it to null");
  }
  return std::make_unique<BytePairEncoding>(setting, are_bytes);
}

}  // namespace serrate::text
