// ONNX's operators that find elements, or put them in given places.
#include "graph/import/onnx/lowering.hpp"

namespace serrate::graph::onnx {
namespace {

// With `positions` a range that is reshaped to lie along the axis, and each reduction keeping the rank, ArgMax is
//   reduce_min(where(equal(x, reduce_max(x)), positions, length)), or with select_last_index
//   reduce_max(where(equal(x, reduce_max(x)), positions, -1)).
// For floats the condition is or(equal(...), is_nan(x)): NaN wins, as it wins the reduction.
template <Op kExtreme>
Values find_extreme(Call& call) {
  Value* x = call.input(0);
  const int axis = call.axis(x->rank(), 0);
  const Dim length = x->size(axis);
  call.check(is_less(0, length), "the axis must not be empty");
  Shape shape = x->shape();
  shape[axis] = 1;
  Value* found = call.add(Op::kEqual, {x, call.add(kExtreme, {x}, {{"shape", shape}})});
  if (is_float(x->dtype())) found = call.add(Op::kOr, {found, call.add(Op::kIsNan, {x})});
  const bool last = call.integer("select_last_index", 0) != 0;
  Value* places = call.add(Op::kWhere, {found, call.positions(length, axis, x->rank()), call.size(last ? -1 : length)});
  Value* place = call.add(last ? Op::kReduceMax : Op::kReduceMin, {places}, {{"shape", shape}});
  if (call.integer("keepdims", 1) == 0) shape.erase(shape.begin() + axis);
  return {call.reshape(place, shape)};
}

constexpr Lowering kLowerings[] = {
    {"ArgMax", find_extreme<Op::kReduceMax>, 1},
    {"ArgMin", find_extreme<Op::kReduceMin>, 1},
};

}  // namespace

std::span<const Lowering> search_lowerings() { return kLowerings; }

}  // namespace serrate::graph::onnx
