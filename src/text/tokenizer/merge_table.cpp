#include "text/tokenizer/merge_table.hpp"

#include <chrono>

namespace serrate::text {

MergeTable::MergeTable(std::span<const Merge> merges) {
  // A file cannot be made to defeat seeds that come from the clock.
  while (!place(merges)) seed_ = (seed_ + std::chrono::steady_clock::now().time_since_epoch().count()) * kOdd;
}

bool MergeTable::place(std::span<const Merge> merges) {
  constexpr size_t kMostInGroup = 32;
  groups_.assign(merges.size() / 3 + 1, {});
  slots_.assign(merges.size() + merges.size() / 4 + 1, {});
  // Each group is a list, through `next`.
  std::vector<int32_t> first(groups_.size(), -1), next(merges.size(), -1);
  std::vector<uint8_t> sizes(groups_.size());
  std::vector<uint64_t> hashes(merges.size());
  for (auto index = static_cast<int32_t>(merges.size()); index-- > 0;) {
    const Merge& merge = merges[index];
    hashes[index] = hash_of_pair(merge.left, merge.right);
    const size_t group = scaled(hashes[index], groups_.size());
    int32_t* link = &first[group];
    while (*link >= 0 && (merges[*link].left != merge.left || merges[*link].right != merge.right)) link = &next[*link];
    if (*link >= 0) continue;
    if (++sizes[group] > kMostInGroup) return false;
    *link = index;
    groups_[group].marks |= marks_of(hashes[index]);
  }
  const auto fits = [&](size_t group) {
    const auto slot = [&](int32_t index) -> Merge& { return slots_[slot_of(hashes[index], groups_[group])]; };
    int32_t end = first[group];
    for (; end >= 0 && slot(end).rank == Merge::kNever; end = next[end]) slot(end) = merges[end];
    if (end < 0) return true;
    for (int32_t index = first[group]; index != end; index = next[index]) slot(index) = {};
    return false;
  };
  // Large groups go first, while there is room.
  for (size_t size = kMostInGroup; size > 0; --size) {
    for (size_t group = 0; group < groups_.size(); ++group) {
      while (sizes[group] == size && !fits(group)) {
        if (++groups_[group].multiplier == 0) return false;
      }
    }
  }
  return true;
}

// Each merge waits for the one before, and a line from main memory takes as long alone as dozens in a row.
void MergeTable::prepare_for(size_t text_bytes) const {
  if (text_bytes < slots_.size()) return;
  // Loads, because most of so many prefetches would be dropped.
  for (size_t at = 0; at < slots_.size(); at += 64 / sizeof(Merge)) {
    [[maybe_unused]] const volatile int32_t rank = slots_[at].rank;
  }
}

}  // namespace serrate::text
