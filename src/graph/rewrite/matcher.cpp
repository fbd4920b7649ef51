#include "graph/rewrite/matcher.hpp"

#include <algorithm>

#include "graph/ir/excerpt.hpp"

namespace serrate::graph {
namespace {

// Ranks a failed condition above any mismatch, whose progress goes by the operators matched.
constexpr size_t kShapeMatched = 1000;

// The most operators that can stand above `part` in `pattern`, or -1 if it is not there.
int depth_of(const Pattern& part, const Pattern& pattern) {
  if (pattern.get() == part.get()) return 0;
  if (!pattern.get()) return -1;
  int depth = -1;
  for (const Pattern& operand : pattern->operands) depth = std::max(depth, depth_of(part, operand));
  return depth >= 0 && pattern->kind == PatternNode::Kind::kOperator ? depth + 1 : depth;
}

bool accepts(const PatternNode& variable, const Value& value) {
  return variable.accepts == PatternNode::Accepts::kAny ||
         (value.constant && (variable.accepts == PatternNode::Accepts::kConstant || value.constant->elements() == 1));
}

bool has_attributes(const Node& node, const PatternNode& pattern) {
  return std::all_of(pattern.attributes.begin(), pattern.attributes.end(), [&](const auto& attribute) {
    return node.integer(attribute.first) == std::get<int64_t>(attribute.second);
  });
}

std::string origin_of(const Value* value) {
  if (!value) return "nothing";
  if (value->producer) return describe(*value->producer);
  return value->constant ? "a constant " + value->type.text() : "the input '" + excerpt(value->name) + "'";
}

}  // namespace

std::string describe(const Node& node) {
  return std::string(name_of(node.op)) + " '" + (node.name.empty() ? node.output()->name : node.name) + "'";
}

bool Matcher::find(Node* start) {
  start_ = start;
  match_.bindings_.clear();
  refusal_ = {};
  progress_ = 0;
  const Pattern& anchor = rule_->anchor;
  if (!anchor.get()) return find_below(start, 0);
  if (find_below(start, depth_of(anchor, rule_->outputs.front()))) return true;
  if (!refusal_.node) {
    const std::vector<Node*>& users = start->output()->users;
    refusal_ = {users.empty() ? start : users.front(), std::string("its result does not lead into the ") +
                                                           name_of(rule_->outputs.front()->op) +
                                                           " that the rule needs"};
  }
  return false;
}

bool Matcher::find_below(Node* node, int depth) {
  const Goal root{&rule_->outputs.front(), node->output(), node, nullptr};
  if (solve(&root)) return true;
  if (depth == 0) return false;
  // No pattern reads one inner value more often, so with more users it would escape anyway.
  constexpr size_t kMostUsers = 8;
  const std::vector<Node*>& users = node->output()->users;
  return std::any_of(users.begin(), users.begin() + std::min(users.size(), kMostUsers),
                     [&](Node* user) { return find_below(user, depth - 1); });
}

bool Matcher::solve(const Goal* goal) {
  if (!goal) return solve_other_outputs();
  const Pattern& pattern = *goal->pattern;
  if (!goal->value) {
    return !pattern.get() || pattern->may_be_absent ? solve(goal->next) : mismatch(*goal, "an operand");
  }
  if (!pattern.get()) return mismatch(*goal, "no operand");
  if (const Value* bound = match_[pattern]) {
    return bound == goal->value ? solve(goal->next) : mismatch(*goal, "a value that it reads elsewhere");
  }
  if (pattern.get() == rule_->anchor.get() && goal->value != start_->output()) return false;
  match_.bindings_.emplace_back(pattern.get(), goal->value);
  if (solve_unbound(*goal)) return true;
  match_.bindings_.pop_back();
  return false;
}

bool Matcher::solve_unbound(const Goal& goal) {
  const PatternNode& pattern = *goal.pattern->get();
  if (pattern.kind == PatternNode::Kind::kVariable) {
    if (accepts(pattern, *goal.value)) return solve(goal.next);
    return mismatch(goal, pattern.accepts == PatternNode::Accepts::kScalar ? "one constant number" : "a constant");
  }
  if (pattern.kind == PatternNode::Kind::kEither) {
    return std::any_of(pattern.operands.begin(), pattern.operands.end(), [&](const Pattern& choice) {
      const Goal chosen{&choice, goal.value, goal.user, goal.next};
      return solve(&chosen);
    });
  }
  const Node* node = goal.value->producer;
  if (!node || node->op != pattern.op || node->output() != goal.value || !has_attributes(*node, pattern)) {
    return mismatch(goal, name_of(pattern.op));
  }
  return solve_operands(pattern, *node, false, goal.next) ||
         (traits_of(node->op).commutative && solve_operands(pattern, *node, true, goal.next));
}

bool Matcher::solve_operands(const PatternNode& pattern, const Node& node, bool swapped, const Goal* next) {
  static const Pattern kAbsent;
  // The first operand beyond the pattern's is a mismatch, however many follow it.
  const auto extra = std::find_if(node.operands.begin() + std::min(pattern.operands.size(), node.operands.size()),
                                  node.operands.end(), [](const Value* operand) { return operand != nullptr; });
  std::vector<Goal> goals(extra == node.operands.end() ? pattern.operands.size() : extra - node.operands.begin() + 1);
  for (size_t i = goals.size(); i-- > 0;) {
    goals[i] = {i < pattern.operands.size() ? &pattern.operands[i] : &kAbsent,
                i < node.operands.size() ? node.operands[swapped ? 1 - i : i] : nullptr, &node, next};
    next = &goals[i];
  }
  return solve(next);
}

bool Matcher::solve_other_outputs() {
  for (const Pattern& output : rule_->outputs) {
    if (match_.has(output)) continue;
    // Each of them would search all the others. Layers that are worth merging share their input with few.
    constexpr size_t kMostSiblings = 64;
    const std::vector<Node*>& users = match_[output->operands.front()]->users;
    if (users.size() > kMostSiblings) return false;
    std::vector<Node*> siblings = users;
    std::ranges::sort(siblings, {}, [](const Node* node) { return node->output()->id; });
    return std::any_of(siblings.begin(), siblings.end(), [&](Node* sibling) {
      const Goal goal{&output, sibling->output(), sibling, nullptr};
      return !is_matched(sibling) && solve(&goal);
    });
  }
  return accept();
}

bool Matcher::is_matched(const Node* node) const {
  return std::any_of(match_.bindings_.begin(), match_.bindings_.end(), [&](const auto& binding) {
    return binding.first->kind == PatternNode::Kind::kOperator && binding.second->producer == node;
  });
}

const Node* Matcher::first_reader(const Value* value) const {
  const Node* first = nullptr;
  for (const auto& [pattern, bound] : match_.bindings_) {
    const Node* node = bound->producer;
    if (pattern->kind != PatternNode::Kind::kOperator || std::ranges::count(node->operands, value) == 0) continue;
    if (first == nullptr || bound->id < first->output()->id) first = node;
  }
  return first;
}

bool Matcher::accept() {
  for (size_t i = 0; i < rule_->conditions.size(); ++i) {
    const auto& [condition, reason] = rule_->conditions[i];
    const Value* subject = match_[condition.subject];
    if (!subject || condition.test(match_)) continue;
    // A constant or an input has no node of its own, so the one that reads it is named.
    return refuse(subject->producer ? subject->producer : first_reader(subject), i, reason);
  }
  return rule_->allows_sharing || is_closed();
}

bool Matcher::is_closed() {
  for (const auto& [pattern, bound] : match_.bindings_) {
    if (pattern->kind != PatternNode::Kind::kOperator) continue;
    for (const Value* value : bound->producer->outputs) {
      const auto is_value = [&](const Pattern& output) { return match_[output] == value; };
      if (std::any_of(rule_->outputs.begin(), rule_->outputs.end(), is_value)) continue;
      const size_t all = rule_->conditions.size();
      if (graph_.is_output(value)) return refuse(value->producer, all, "an inner value is an output of the graph");
      for (const Node* user : value->users) {
        if (!is_matched(user)) return refuse(value->producer, all, "an inner value is also read by " + describe(*user));
      }
    }
  }
  return true;
}

bool Matcher::mismatch(const Goal& goal, const char* wanted) {
  if (!rule_->anchor.get() || !match_.has(rule_->anchor)) return false;
  // Only values of the anchor's shape count, or an attempt that took the mask for the scores could seem the best.
  const auto is_on_path = [&](const Value* value) { return value && value->shape() == start_->output()->shape(); };
  size_t progress = is_on_path(goal.value);
  for (const auto& [pattern, value] : match_.bindings_) {
    if (pattern->kind == PatternNode::Kind::kOperator && pattern != goal.pattern->get() && is_on_path(value))
      progress += 2;
  }
  // Among equals the later is kept: the last choice is the plainest, and says best what is missing.
  if (progress >= progress_) {
    progress_ = progress;
    refusal_ = {goal.user, std::string("expected ") + wanted + ", found " + origin_of(goal.value)};
  }
  return false;
}

bool Matcher::refuse(const Node* node, size_t conditions_passed, std::string reason) {
  if (kShapeMatched + conditions_passed > progress_) {
    progress_ = kShapeMatched + conditions_passed;
    refusal_ = {node ? node : start_, std::move(reason), true};
  }
  return false;
}

}  // namespace serrate::graph
