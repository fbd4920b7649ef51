// Finds a rule's source in a graph, by backtracking over choices and operand orders.
#pragma once

#include "graph/rewrite/rule.hpp"

namespace serrate::graph {

// As in "softmax '/layer.0/Softmax'".
std::string describe(const Node& node);

// Why the attempt that came furthest failed.
struct Refusal {
  const Node* node = nullptr;
  std::string reason;
  bool shape_matched = false;  // Every operator was there, and only a condition or an escaping value stood in the way.
};

class Matcher {
 public:
  Matcher(const Graph& graph, const Rule& rule) : graph_(graph), rule_(rule) {}

  // Looks for a match whose anchor, or else whose first output, is `start`, and for which every condition holds.
  bool find(Node* start);
  const Match& match() const { return match_; }
  const Refusal& refusal() const { return refusal_; }

 private:
  // What is still to be matched: a list on the call stack, so that backtracking is just returning.
  struct Goal {
    const Pattern* pattern;
    Value* value;
    const Node* user;
    const Goal* next;
  };

  bool find_below(Node* node, int depth);
  bool solve(const Goal* goal);
  bool solve_unbound(const Goal& goal);
  bool solve_operands(const PatternNode& pattern, const Node& node, bool swapped, const Goal* next);
  bool solve_other_outputs();
  bool is_matched(const Node* node) const;
  const Node* first_reader(const Value* value) const;
  bool accept();
  bool is_closed();
  bool mismatch(const Goal& goal, const char* wanted);
  bool refuse(const Node* node, size_t conditions_passed, std::string reason);

  const Graph& graph_;
  const Rule& rule_;
  Node* start_ = nullptr;
  Match match_;
  Refusal refusal_;
  size_t progress_ = 0;
};

}  // namespace serrate::graph
