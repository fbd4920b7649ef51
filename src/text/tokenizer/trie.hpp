#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

namespace serrate::text {

inline constexpr int32_t kNoToken = -1;

// Maps strings to ids, and finds those that start a text.
class Trie {
 public:
  struct Entry {
    std::string_view key;
    int32_t id;
  };
  // The strings that start with some prefix, less that prefix.
  using Branch = uint32_t;
  static constexpr Branch kRoot = 0;
  static constexpr Branch kNoBranch = UINT32_MAX;

  // Of equal keys, the last counts.
  explicit Trie(std::vector<Entry> entries = {});

  Branch branch(std::string_view prefix, Branch from = kRoot) const {
    for (size_t at = 0; at < prefix.size() && from != kNoBranch; ++at) from = child(from, prefix[at]);
    return from;
  }

  int32_t find(std::string_view key, Branch from = kRoot) const {
    const Branch end = branch(key, from);
    return end == kNoBranch ? kNoToken : nodes_[end].id;
  }

  // Calls visit(bytes, id) for each key that starts `text`, shortest first. The empty key never counts.
  template <class Visit>
  void for_each_prefix(std::string_view text, Branch from, Visit&& visit) const {
    for (size_t at = 0; from != kNoBranch && at < text.size() && (from = child(from, text[at++])) != kNoBranch;) {
      if (nodes_[from].id != kNoToken) visit(at, nodes_[from].id);
    }
  }

  struct Match {
    size_t bytes = 0;
    int32_t id = kNoToken;
  };
  Match longest_prefix(std::string_view text, Branch from = kRoot) const {
    Match match;
    for_each_prefix(text, from, [&](size_t bytes, int32_t id) { match = {bytes, id}; });
    return match;
  }

 private:
  // In breadth-first order, so a node's children lie together, and end where the next node's start.
  struct Node {
    uint32_t first_child;
    int32_t id;
  };

  Branch child(Branch node, char label) const {
    const uint32_t first = nodes_[node].first_child;
    if (nodes_[node + 1].first_child == first + 1) return labels_[first] == label ? first : kNoBranch;
    const void* found = std::memchr(labels_.data() + first, label, nodes_[node + 1].first_child - first);
    return found == nullptr ? kNoBranch : static_cast<Branch>(static_cast<const char*>(found) - labels_.data());
  }

  std::vector<Node> nodes_;
  std::vector<char> labels_;
};

}  // namespace serrate::text
