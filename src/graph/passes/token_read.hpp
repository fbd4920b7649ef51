// A look-up of one token for each sequence: the first, the last, or one that computed indices choose.
#pragma once

#include "graph/analysis/token_axes.hpp"
#include "graph/rewrite/pattern.hpp"

namespace serrate::graph {

struct TokenRead {
  const Node* node;  // A gather or a slice.
  Tokens tokens;
  TokenAxes axes;  // Of its first operand.

  // Whether the node is one.
  bool holds() const;
  // Whether its form alone shows that look-up b reads from sequence b.
  bool stays_in_sequence() const { return !axes.is_merged() && node->op != Op::kGatherNd; }
  // Whether it is proved to read position 0.
  bool reads_first() const;
  // The batch size, or 0 for a slice of no tokens.
  Dim count() const;
  // [count]: the same look-up in a table that broadcasts to [batch, length]. So every form of index keeps its meaning,
  // and a bad one is still a fault.
  Pattern in(const Pattern& table) const;
};

}  // namespace serrate::graph
