#include <algorithm>
#include <bit>
#include <memory_resource>
#include <unordered_map>

#include "graph/passes/passes.hpp"

namespace serrate::graph {
namespace {

// A folded constant may be this large, or as large as an operand. So a broadcast is not stored, and no chain of nodes
// can double a constant again and again.
constexpr int64_t kSmallElements = 4096;
// Equal constants of up to this size are merged: the numbers in formulas, but not weights.
constexpr int64_t kMostMergedBytes = 64;

bool is_worth_folding(const Node& node) {
  const Value& result = *node.output();
  // Masks are proved from positions, and a linear layer reads a transposed weight in place.
  if (node.op == Op::kRange) return false;
  const auto is_weight_of = [&](const Node* user) { return user->op == Op::kMatMul && user->operands[1] == &result; };
  if (node.op == Op::kTranspose && result.rank() == 2 &&
      std::all_of(result.users.begin(), result.users.end(), is_weight_of)) {
    return false;
  }
  int64_t most = kSmallElements;
  for (const Value* operand : node.operands) {
    if (!operand) continue;
    if (!operand->constant) return false;
    most = std::max(most, operand->constant->elements());
  }
  return product(result.shape()).most() <= most;
}

class Merger {
 public:
  explicit Merger(Graph& graph) : graph_(graph), nodes_(std::bit_ceil(2 * graph.nodes().size() + 2)) {}

  // Sends the node's users to an earlier node that computes the same, if there is one.
  bool merge(Node* node) {
    for (size_t i = 0; i < node->operands.size(); ++i) {
      Value* first = first_equal(node->operands[i]);
      joined_constants_ |= first != node->operands[i];
      graph_.replace_uses(node->operands[i], first);
    }
    // Few nodes differ in attributes alone. A file with many must not take quadratic time.
    constexpr size_t kMostAlike = 64;
    auto hash = static_cast<uint64_t>(node->op);
    for (const Value* operand : node->operands)
      hash = (hash + (operand ? uint64_t{256} * (operand->id + 1) : 0)) * 0x9E3779B97F4A7C15;
    size_t place = hash >> std::countl_zero(nodes_.size() - 1), alike = 0;
    for (; nodes_[place].second != nullptr; place = (place + 1) & (nodes_.size() - 1)) {
      const auto [earlier_hash, earlier] = nodes_[place];
      if (earlier_hash != hash) continue;
      ++alike;
      if (earlier->op != node->op || earlier->operands != node->operands || earlier->attributes != node->attributes)
        continue;
      for (size_t i = 0; i < node->outputs.size(); ++i) graph_.replace_uses(node->outputs[i], earlier->outputs[i]);
      return true;
    }
    if (alike < kMostAlike) nodes_[place] = {hash, node};
    return false;
  }

  bool joined_constants() const { return joined_constants_; }

 private:
  Value* first_equal(Value* value) {
    if (!value || !value->constant || value->constant->bytes() > kMostMergedBytes) return value;
    std::string key = value->type.text();
    if (value->constant->bytes() > 0)
      key.append(static_cast<const char*>(value->constant->data()), value->constant->bytes());
    Value*& first = constants_[std::move(key)];
    if (first == nullptr || !first->constant) first = value;  // Folding empties a constant that loses its last use.
    return first;
  }

  Graph& graph_;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<std::string, Value*> constants_{&memory_};
  std::vector<std::pair<uint64_t, const Node*>> nodes_;  // An open hash table, by the operator and the operands.
  bool joined_constants_ = false;
};

}  // namespace

bool fold_and_merge(Graph& graph, PassReport& report) {
  Merger merger(graph);
  int folded = 0, merged = 0;
  for (Node* node : graph.nodes()) {
    if (Value* constant = is_worth_folding(*node) ? fold(graph, *node) : nullptr) {
      graph.replace_uses(node->output(), constant);
      graph.erase_if_unused(node);  // Frees the weights that it read, before the next is folded.
      ++folded;
    } else {
      merged += merger.merge(node);
    }
  }
  report.count("fold_constants", folded);
  report.count("merge_duplicates", merged);
  if (folded + merged > 0 || merger.joined_constants()) graph.tidy();
  return folded + merged > 0;
}

}  // namespace serrate::graph
