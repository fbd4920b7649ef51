#include "graph/rewrite/rewriter.hpp"

#include <algorithm>
#include <set>

#include "core/error.hpp"
#include "graph/executor/evaluate.hpp"
#include "graph/rewrite/matcher.hpp"

namespace serrate::graph {
namespace {

using PatternSet = std::set<const PatternNode*>;

void collect(const Pattern& pattern, PatternSet& parts) {
  if (!pattern.get() || !parts.insert(pattern.get()).second) return;
  for (const Pattern& operand : pattern->operands) collect(operand, parts);
}

// Whether a node would only hand on its operand. Rules need not avoid writing these.
bool changes_nothing(const Node& node) {
  return (node.op == Op::kReshape || node.op == Op::kCast) && node.operands[0]->type == node.output()->type;
}

class ResultBuilder {
 public:
  ResultBuilder(Graph& graph, const Match& match, const PatternSet& source, std::string name)
      : graph_(graph), match_(match), source_(source), name_(std::move(name)) {}

  Value* build(const Pattern& pattern) {
    if (!pattern.get()) return nullptr;
    if (source_.contains(pattern.get())) return match_[pattern];
    for (const auto& [built, value] : built_) {
      if (built.get() == pattern.get()) return value;
    }
    Value* value = build_new(*pattern.get());
    built_.emplace_back(pattern, value);
    return value;
  }

  // Call it once the results are in use, or have been rejected.
  void erase_unused() {
    for (auto node = added_.rbegin(); node != added_.rend(); ++node) {
      if (!Graph::is_erased(*node)) graph_.erase_if_unused(*node);
    }
  }

 private:
  Value* build_new(const PatternNode& pattern) {
    switch (pattern.kind) {
      case PatternNode::Kind::kValue:
        return pattern.constant ? graph_.add_constant(*pattern.constant) : pattern.value;
      case PatternNode::Kind::kComputed:
        return build(pattern.compute(match_));
      case PatternNode::Kind::kOutput:
        return build(pattern.operands.front())->producer->outputs.at(pattern.output);
      case PatternNode::Kind::kCopy: {
        if (!match_.has(pattern.original)) return build(pattern.operands.front());
        const Node& original = match_.node(pattern.original);
        return build_node(pattern, original.op, original.attributes, original.name);
      }
      default:
        return build_node(pattern, pattern.op, {}, name_);
    }
  }

  Value* build_node(const PatternNode& pattern, Op op, Attributes attributes, const std::string& name) {
    std::vector<Value*> operands;
    for (const Pattern& operand : pattern.operands) operands.push_back(build(operand));
    for (const auto& [key, value] : pattern.attributes) attributes.insert_or_assign(key, value);
    for (const auto& [key, compute] : pattern.computed_attributes) attributes.insert_or_assign(key, compute(match_));
    Node* node = graph_.add_node(op, std::move(operands), std::move(attributes), name);
    added_.push_back(node);
    if (changes_nothing(*node)) return node->operands[0];
    // Parameters are rearranged once, here, even if normalisation is switched off.
    Value* folded = op == Op::kReshape || op == Op::kConcat || op == Op::kCast ? fold(graph_, *node) : nullptr;
    return folded ? folded : node->output();
  }

  Graph& graph_;
  const Match& match_;
  const PatternSet& source_;
  std::string name_;
  std::vector<std::pair<Pattern, Value*>> built_;  // Owning, or a freed pattern's address could come again.
  std::vector<Node*> added_;
};

// Returns why not, and changes nothing, if the results do not fit.
std::optional<std::string> replace(Graph& graph, const Rule& rule, const Match& match, ResultBuilder& builder) {
  std::vector<std::pair<Value*, Value*>> changes;
  std::optional<std::string> problem;
  try {
    for (size_t i = 0; i < rule->outputs.size(); ++i) {
      const auto [from, to] = changes.emplace_back(match[rule->outputs[i]], builder.build(rule->results[i]));
      if (from->type != to->type) problem = "the result would be " + to->type.text() + ", not " + from->type.text();
    }
  } catch (const Error& error) {
    problem = error.what();
  }
  if (problem) changes.clear();
  for (const auto& [from, to] : changes) graph.replace_uses(from, to);
  builder.erase_unused();
  for (const auto& [from, to] : changes) graph.erase_if_unused(from->producer);
  return problem;
}

using Refusals = std::vector<std::pair<const Node*, std::string>>;

// Whether a pattern can match a node of this operator.
bool may_start_at(const Pattern& pattern, Op op) {
  if (!pattern.get()) return false;
  if (pattern->kind == PatternNode::Kind::kOperator) return pattern->op == op;
  return pattern->kind != PatternNode::Kind::kEither ||
         std::ranges::any_of(pattern->operands, [=](const Pattern& choice) { return may_start_at(choice, op); });
}

// A large graph is far beyond the caches. With this list, a rule touches only the nodes that it may match.
using Candidates = std::vector<std::pair<Op, Node*>>;

bool apply_rule(Graph& graph, const Rule& rule, Candidates& candidates, PassReport& report, Refusals& refusals) {
  const std::vector<Node*> nodes = graph.nodes();
  for (Node* added : std::span(nodes).subspan(candidates.size())) candidates.emplace_back(added->op, added);
  PatternSet source;
  for (const Pattern& output : rule->outputs) collect(output, source);
  const bool anchored = rule->anchor.get() != nullptr;
  const Pattern& start = anchored ? rule->anchor : rule->outputs.front();
  Matcher matcher(graph, rule);
  Nodes starts;
  for (const auto& [op, node] : candidates) {
    if (may_start_at(start, op)) starts.push_back(node);
  }
  bool fired = false;
  for (Node* node : starts) {
    if (Graph::is_erased(node)) continue;
    const bool found = matcher.find(node);
    Refusal refusal = matcher.refusal();
    if (found) {
      ResultBuilder builder(graph, matcher.match(), source, node->name);
      const std::optional<std::string> problem = replace(graph, rule, matcher.match(), builder);
      if (!problem) {
        report.count(rule->name);
        fired = true;
        continue;
      }
      refusal = {node, *problem, true};
    }
    if (rule->quiet || !(anchored || refusal.shape_matched)) continue;
    refusals.emplace_back(node, std::string(rule->name) + " left " + describe(*node) + ": " + refusal.reason + ", at " +
                                    describe(*refusal.node));
  }
  return fired;
}

bool is_symbolic(const Attribute& attribute) {
  const Shape* dims = std::get_if<Shape>(&attribute);
  return dims && !to_integers(*dims);
}

}  // namespace

void PassReport::count(const std::string& what, int times) {
  if (times == 0) return;
  for (auto& [name, total] : counts) {
    if (name == what) {
      total += times;
      return;
    }
  }
  counts.emplace_back(what, times);
}

bool apply_rules(Graph& graph, const std::vector<Rule>& rules, PassReport& report) {
  Refusals refusals;
  Candidates candidates;
  const int values = graph.value_count();
  std::set<int, std::greater<>> priorities;
  for (const Rule& rule : rules) priorities.insert(rule->priority);
  bool fired = false;
  for (const int priority : priorities) {
    for (const Rule& rule : rules) {
      if (rule->priority == priority) fired |= apply_rule(graph, rule, candidates, report, refusals);
    }
  }
  // Where a lesser rule took the node, the refusal is final.
  report.refusals.clear();
  for (auto& [node, text] : refusals)
    (Graph::is_erased(node) ? report.notes : report.refusals).push_back(std::move(text));
  if (fired || graph.value_count() != values) graph.tidy();
  return fired;
}

Value* build(Graph& graph, const Pattern& result, const std::string& name) {
  const Match match;
  const PatternSet source;
  return ResultBuilder(graph, match, source, name).build(result);
}

Value* fold(Graph& graph, const Node& node) {
  const auto is_known = [](const Value* operand) { return !operand || operand->constant; };
  const auto is_read = [&](const Value* output) { return !output->users.empty() || graph.is_output(output); };
  if (std::any_of(node.outputs.begin() + 1, node.outputs.end(), is_read) ||
      !std::ranges::all_of(node.operands, is_known))
    return nullptr;
  for (const auto& [key, attribute] : node.attributes) {
    if (is_symbolic(attribute)) return nullptr;
  }
  const Value& result = *node.output();
  if (node.op == Op::kReshape) {
    return graph.add_constant(node.operands[0]->constant->reshaped(*to_integers(result.shape())), result.name);
  }
  if (graph.folding_budget < 0) return nullptr;
  graph.folding_budget -= product(result.shape()).constant();
  if (graph.folding_budget < 0) return nullptr;
  try {
    return graph.add_constant(evaluate(node).front(), result.name);
  } catch (const Error&) {
    return nullptr;  // Such as an index out of range: the run reports it, as it would without the passes.
  }
}

}  // namespace serrate::graph
