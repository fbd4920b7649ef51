// What the lowering of one ONNX node works with.
#pragma once

#include <functional>
#include <optional>
#include <set>

#include "core/require.hpp"
#include "graph/import/onnx/source.hpp"
#include "graph/ir/builder.hpp"

namespace serrate::graph::onnx {

// How an If has its branches lowered.
struct Branches {
  // Thrown where two branches cannot both run. The import then starts again, and takes one of each pair.
  struct Differ : std::exception {};

  std::function<std::vector<Value*>(const Source&)> lower;  // Gives the branch's outputs.
  bool may_take_both = false;
};

// One node: its operands and attributes. An attribute that its lowering never asks for is refused, not ignored.
class Call : public Builder {
 public:
  // The symbols that stand for the elements of small inputs. All nodes share them.
  using InputElements = std::map<const Value*, Shape>;

  Call(Builder builder, InputElements& input_elements, const SourceNode& node, std::vector<Value*> inputs,
       int64_t opset)
      : Builder(std::move(builder)),
        input_elements_(input_elements),
        node_(node),
        inputs_(std::move(inputs)),
        opset_(opset) {}

  int64_t opset() const { return opset_; }
  size_t input_count() const { return inputs_.size(); }
  size_t output_count() const { return node_.outputs.size(); }
  bool wants(size_t output) const { return output < output_count() && !node_.outputs[output].empty(); }
  Value* optional(size_t index) const { return index < inputs_.size() ? inputs_[index] : nullptr; }
  Value* input(size_t index) const {
    require(optional(index) != nullptr, "input {} is missing", index);
    return inputs_[index];
  }

  template <class T>
  const T* attribute(const char* name) {
    const auto found = node_.attributes.find(name);
    if (found == node_.attributes.end()) return nullptr;
    ignore(name);
    const T* value = std::get_if<T>(&found->second);
    require(value != nullptr, "the attribute '{}' has the wrong type", name);
    return value;
  }
  template <class T>
  T attribute(const char* name, T absent) {
    const T* value = attribute<T>(name);
    return value == nullptr ? absent : *value;
  }
  int64_t integer(const char* name, int64_t absent) { return attribute(name, absent); }
  int64_t integer(const char* name);
  // A whole number will do.
  double number(const char* name, double absent);
  // The attribute "axis", counted from the start.
  int axis(int rank, int64_t absent);
  // A list that older opsets give as an attribute, and newer ones as an input.
  std::optional<Shape> list(const char* name, size_t index);
  void ignore(const char* name) { read_.insert(name); }
  void refuse_unread_attributes() const;

  // The elements of an operand that ONNX takes a shape, axes or bounds from. Throws if they depend on more than sizes,
  // constants and small integer inputs. `what` names the operand.
  Shape elements(Value* x, const char* what);
  // A small value that depends on constants alone, of any type.
  std::optional<Constant> compute(Value* x, int depth = 0);
  // Whether a run gives this size as an input's element, so that it may be anything.
  bool is_given(const Dim& size) const;
  // 0, 1, ... count - 1 along one of `rank` axes. The others are 1.
  Value* positions(const Dim& count, int axis, int rank);
  // Whether each int64 place is in [0, size), and the nearest that is.
  Value* is_within(Value* places, const Dim& size);
  Value* clamped(Value* places, const Dim& size);
  // x with one more place at the end of an axis, which holds the scalar.
  Value* append(Value* x, int axis, Value* scalar);

  const Graph& graph() const { return graph_; }
  Branches branches;

 private:
  std::optional<Shape> trace(Value* x, std::map<const Value*, Shape>& traced, int depth);

  InputElements& input_elements_;
  std::map<const Value*, Constant> computed_;
  const SourceNode& node_;
  std::vector<Value*> inputs_;
  int64_t opset_;
  std::set<std::string_view> read_;
};

using Values = std::vector<Value*>;

struct Lowering {
  const char* type;
  Values (*lower)(Call&);
  size_t most_inputs;
  int64_t first_opset = kFirstOpset;  // Earlier only where the operator has not changed since.
};
inline constexpr size_t kAnyCount = SIZE_MAX;

// No tensor is this long, so a bound beyond it means "to the end".
inline constexpr int64_t kBeyondAnySize = int64_t{1} << 56;

std::span<const Lowering> arithmetic_lowerings();
std::span<const Lowering> layout_lowerings();
std::span<const Lowering> network_lowerings();
std::span<const Lowering> search_lowerings();
std::span<const Lowering> convolution_lowerings();
std::span<const Lowering> resize_lowerings();
std::span<const Lowering> if_lowerings();
std::span<const Lowering> einsum_lowerings();

// 1 for each of `rank` axes that the list names, else 0.
Shape axis_flags(Builder& builder, const Shape& axes, int rank);
// The shape without its `count` flagged axes.
Shape without_flagged(const Shape& shape, const Shape& flags, size_t count);
// [the product of the sizes before the axis, that of the rest].
Shape flattened(const Shape& shape, int axis);

}  // namespace serrate::graph::onnx
