#include "text/tokenizer/trie.hpp"

#include <algorithm>
#include <queue>

namespace serrate::text {

Trie::Trie(std::vector<Entry> entries) : labels_(1) {
  std::ranges::stable_sort(entries, {}, &Entry::key);
  struct Pending {
    size_t begin, end, depth;  // The entries that share their first `depth` bytes.
  };
  std::queue<Pending> pending({{0, entries.size(), 0}});
  for (; !pending.empty(); pending.pop()) {
    auto [begin, end, depth] = pending.front();
    Node node{static_cast<uint32_t>(labels_.size()), kNoToken};
    for (; begin < end && entries[begin].key.size() == depth; ++begin) node.id = entries[begin].id;
    nodes_.push_back(node);
    while (begin < end) {
      const size_t first = begin;
      labels_.push_back(entries[first].key[depth]);
      while (begin < end && entries[begin].key[depth] == labels_.back()) ++begin;
      pending.push({first, begin, depth + 1});
    }
  }
  nodes_.push_back({static_cast<uint32_t>(labels_.size()), kNoToken});
}

}  // namespace serrate::text
