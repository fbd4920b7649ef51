// Adds nodes to a graph, for an importer or a pass. It knows no file format.
#pragma once

#include "graph/ir/graph.hpp"

namespace serrate::graph {

// Arithmetic on sizes is done here and now, symbolically, and sizes that must agree are made to. That rewrites shapes
// throughout the graph, so read a Value's sizes afresh after each call.
class Builder {
 public:
  // The new nodes get `name`. A check that fails in a run says that the inputs do not fit `label`.
  Builder(Graph& graph, std::string name, std::string label)
      : graph_(graph), name_(std::move(name)), label_(std::move(label)) {}

  Value* add(Op op, std::vector<Value*> operands, Attributes attributes = {});
  Value* constant(Constant constant) { return graph_.add_constant(std::move(constant)); }
  Value* scalar(DType dtype, double value) { return constant(Constant::scalar(dtype, value)); }
  // A small integer tensor with these elements.
  Value* sizes(Shape elements, const Shape& shape, DType dtype = DType::kInt64);
  Value* size(const Dim& value) { return sizes({value}, {}); }
  Value* range(const Dim& count) { return add(Op::kRange, {}, {{"shape", Shape{count}}}); }

  // These add nothing where they would change nothing.
  Value* cast(Value* x, DType dtype);
  Value* reshape(Value* x, const Shape& shape);
  Value* transpose(Value* x, const Integers& permutation);
  Value* expand(Value* x, const Shape& shape);
  Value* slice(Value* x, int axis, const Dim& start, const Dim& count, const Dim& step = 1);

  // Both are checked now if they can be, and else in each run.
  void check(const Dim& condition, const char* rule);
  void assume_equal(const Dim& a, const Dim& b) { graph_.assume_equal(a, b, label_); }
  // Makes x's size along an axis the same expression as y's, by replacing x or y if need be. Axes may be negative.
  void match(Value*& x, int x_axis, Value*& y, int y_axis);
  // The same for all but the last `skipped` axes, which may broadcast instead.
  void match_broadcast(Value*& x, Value*& y, int skipped = 0);
  // Repeats x along an axis whose size is either 1 or `size`, which only the run will tell.
  Value* stretch(Value* x, int axis, const Dim& size);

 protected:
  void rename(std::string name) { name_ = std::move(name); }

  Graph& graph_;

 private:
  std::string name_, label_;
};

}  // namespace serrate::graph
