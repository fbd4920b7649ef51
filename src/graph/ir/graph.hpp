// A program: typed values in single assignment, and the nodes that compute them.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "graph/ir/constant.hpp"
#include "graph/ir/operators.hpp"

namespace serrate::graph {

struct Node;
class SizeIndex;

struct Type {
  DType dtype = DType::kNone;
  Shape shape;

  bool operator==(const Type&) const = default;
  // As in "float32[batch, sequence, 384]".
  std::string text() const;
};

// A list of indices. Unlike a vector, it holds a few without allocating.
using Places = std::u32string;

// An input, a constant, or an output of a node. Only Graph changes the links.
struct Value {
  int id = 0;        // Below Graph::value_count(); tidy() renumbers.
  std::string name;  // An input's exact name; else an excerpt() of the file's, or empty.
  Type type;
  Node* producer = nullptr;
  std::optional<Constant> constant;
  std::vector<Node*> users;        // Once for each operand that it is. In the nodes' order after tidy().
  Places use_operands;             // Which operand it is, of each user.
  std::vector<int> output_places;  // Which of the graph's outputs it is.

  DType dtype() const { return type.dtype; }
  const Shape& shape() const { return type.shape; }
  int rank() const { return static_cast<int>(type.shape.size()); }
  // A negative axis counts from the end.
  const Dim& size(int axis) const { return type.shape.at(axis < 0 ? axis + rank() : axis); }
};

struct Node : Operation {
  std::vector<Value*> operands;
  std::vector<Value*> outputs{};
  Places use_places{};  // For each operand, this node's place among its users.

  Value* output() const { return outputs.front(); }
};

// A large graph is far beyond the caches, so a loop over this list fetches the nodes and values that it will meet next.
struct Nodes : std::vector<Node*> {
  struct Iterator {
    Node* operator*() const { return *at; }
    bool operator==(const Iterator&) const = default;
    void operator++();

    Node *const *at, *const *end;
  };
  Iterator begin() const { return {data(), data() + size()}; }
  Iterator end() const { return {data() + size(), data() + size()}; }
};

// An output's value may be an input, a constant, or another output's too.
struct Output {
  std::string name;
  Value* value;
};

// Where a symbol gets its value in a run.
struct Symbol {
  enum class Source { kInputSize, kInputElement, kTokenCount };
  std::string name;
  Source source = Source::kTokenCount;  // Set by the kOffsets node that names the symbol.
  int input = 0;
  int index = 0;  // The axis, or the row-major index in a small integer input.
};

// Two sizes that the program takes to be equal. bind_symbols() checks them in each run.
struct Assumption {
  Dim left, right;
  std::string node;
};

class Graph {
 public:
  Dim add_symbol(Symbol symbol);
  // A new symbol for a kOffsets node.
  Dim add_token_count();
  Value* add_input(std::string name, Type type);
  Value* add_constant(Constant constant, std::string name = {});
  // Appends a node and infers its outputs' types; throws an Error, and adds nothing, if the operands do not fit. Absent
  // operands at the end may be left out.
  Node* add_node(Op op, std::vector<Value*> operands, Attributes attributes = {}, std::string name = {});
  // add_node()'s first output.
  Value* add(Op op, std::vector<Value*> operands, Attributes attributes = {}, std::string name = {});
  void add_output(std::string name, Value* value);

  // These three keep the links right, but infer nothing: `to` must have the type of what it replaces.
  void set_operand(Node* node, int index, Value* to);
  void set_output(int index, Value* to);
  // In every node and output, but for the node `except`.
  void replace_uses(Value* from, Value* to, const Node* except = nullptr);
  // Unlinks a node whose outputs have no use, and then in turn the producers that this leaves unused, so that `users`
  // stays exact. Pointers stay valid, and nodes() holds them, until tidy(); but a constant that loses its last use is
  // emptied at once.
  void erase_if_unused(Node* node);
  static bool is_erased(const Node* node) { return node->outputs.front()->producer == nullptr; }
  // Frees the nodes and constants that no output needs, and sorts the nodes so that producers come first.
  void tidy();
  // Has each run check that two sizes are equal. Throws if they never are.
  void check_equal(const Dim& a, const Dim& b, const std::string& node);
  // The same, and writes the simpler for the other throughout, if that one is a symbol or a call.
  void assume_equal(const Dim& a, const Dim& b, const std::string& node);

  // In order of execution after tidy(); add_node() appends. For a standard algorithm, take it as a std::vector.
  Nodes nodes() const;
  const std::vector<Value*>& inputs() const { return inputs_; }
  const std::vector<Output>& outputs() const { return outputs_; }
  const std::vector<Symbol>& symbols() const { return symbols_; }
  const std::vector<Assumption>& assumptions() const { return assumptions_; }
  int value_count() const { return static_cast<int>(values_.size()); }
  bool is_output(const Value* value) const { return !value->output_places.empty(); }
  bool is_used(const Value* value) const { return !value->users.empty() || is_output(value); }

  // How many more elements constant folding may make. optimize() sets it.
  int64_t folding_budget = 0;

 private:
  struct PairOrder {
    bool operator()(const std::pair<Dim, Dim>& a, const std::pair<Dim, Dim>& b) const;
  };

  Value* add_value(std::string name, Type type);
  SizeIndex& indexed_sizes();

  std::vector<std::unique_ptr<Value>> values_;
  std::vector<std::unique_ptr<Node>> nodes_;
  std::vector<Value*> inputs_;
  std::vector<Output> outputs_;
  std::vector<Symbol> symbols_;
  std::vector<Assumption> assumptions_;
  std::set<std::pair<Dim, Dim>, PairOrder> checked_;
  // For assume_equal(): the sizes of the first so many values and nodes. tidy() drops it.
  std::shared_ptr<SizeIndex> sizes_;
  size_t indexed_values_ = 0, indexed_nodes_ = 0;
};

// Throws an Error that names the node unless a tidy graph's links, order and types are all right.
void verify(const Graph& graph);

// The program as text, with each input's name, type and shape.
std::string dump(const Graph& graph);
std::string to_graphviz(const Graph& graph);

}  // namespace serrate::graph
