// BPE's merges, by their pairs of tokens.
#pragma once

#include <span>
#include <vector>

#include "text/tokenizer/short_word.hpp"
#include "text/tokenizer/trie.hpp"

namespace serrate::text {

struct Merge {
  static constexpr int32_t kNever = -1;

  int32_t left = kNoToken, right = kNoToken;
  int32_t rank = kNever;  // Below 2^24, since a merge takes four bytes of the file.
  int32_t id = kNoToken;
};

// A pair has only one place to look, so a search has no branch to mispredict. Pairs are hashed into small groups, and
// each group has a multiplier that sends its pairs to free slots.
class MergeTable {
 public:
  // Of equal pairs, the last counts.
  explicit MergeTable(std::span<const Merge> merges);

  // Its rank is kNever if the two do not merge.
  Merge find(int32_t left, int32_t right) const {
    const uint64_t hash = hash_of_pair(left, right);
    const Group group = groups_[scaled(hash, groups_.size())];
    // Most pairs that do not merge read slot 0, and so do not wait for main memory.
    const bool may_merge = (marks_of(hash) & ~group.marks) == 0;
    Merge merge = slots_[slot_of(hash, group) & -size_t{may_merge}];
    merge.rank |= -static_cast<int32_t>(((merge.left ^ left) | (merge.right ^ right)) != 0);
    return merge;
  }

  // Brings it into the processor's cache, if that pays for so much text.
  void prepare_for(size_t text_bytes) const;

 private:
  static constexpr uint64_t kOdd = 0x9E3779B97F4A7C15;

  struct Group {
    uint16_t multiplier;
    uint16_t marks;  // Those of all its pairs.
  };

  static size_t scaled(uint64_t hash, size_t count) { return static_cast<__uint128_t>(hash) * count >> 64; }
  static uint16_t marks_of(uint64_t hash) { return 1 << (hash & 15) | 1 << (hash >> 4 & 15); }
  uint64_t hash_of_pair(uint32_t left, uint32_t right) const {
    return hash_of((uint64_t{left} << 32 | right) ^ seed_, 0);
  }
  size_t slot_of(uint64_t hash, Group group) const {
    return scaled(hash * kOdd * (2 * group.multiplier + 1), slots_.size());
  }

  bool place(std::span<const Merge> merges);

  uint64_t seed_ = 0;
  std::vector<Group> groups_;
  std::vector<Merge> slots_;
};

}  // namespace serrate::text
