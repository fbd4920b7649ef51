// Applies rules to a graph.
#pragma once

#include "graph/rewrite/rule.hpp"

namespace serrate::graph {

// What one pass did, and what it left and why.
struct PassReport {
  std::vector<std::pair<std::string, int>> counts;
  std::vector<std::string> notes;
  std::vector<std::string> refusals;  // Of the last round, for nodes that a later one may yet rewrite.

  void count(const std::string& what, int times = 1);
};

// Tries each rule on every node, in order of priority, and tidies the graph. Returns whether any fired.
bool apply_rules(Graph& graph, const std::vector<Rule>& rules, PassReport& report);

// Adds a result that stands on existing() values alone, as for a rule.
Value* build(Graph& graph, const Pattern& result, const std::string& name);

// The node's result as a constant, or null if it needs a run or the graph's folding_budget is spent.
Value* fold(Graph& graph, const Node& node);

}  // namespace serrate::graph
