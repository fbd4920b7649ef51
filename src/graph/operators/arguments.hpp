// Brings a layer's values into the types and layouts that the public operations take.
#pragma once

#include <algorithm>
#include <cfloat>

#include "graph/executor/steps.hpp"
#include "ops/common/operands.hpp"

namespace serrate::graph {

// The operations read 0 as "the default".
inline double not_default(double value) { return value == 0 ? DBL_MIN : value; }

// Each of these gives `x` itself if an operation can read it so, and otherwise a copy. Absent stays absent.

inline View readable(const Call& call, const View& x, DType dtype) {
  if (!x || (x.dtype == dtype && std::ranges::all_of(x.strides, [](int64_t stride) { return stride >= 0; }))) return x;
  return call.dispatcher.dense_copy(x, dtype);
}

inline View with_dense_rows(const Call& call, const View& x) {
  if (x.shape.back() > 1 && x.strides.back() != 1) return call.dispatcher.dense_copy(x, call.dtype());
  return readable(call, x, call.dtype());
}

inline View as_matrix(const Call& call, const View& x) {
  if (!x) return x;
  const Integers shape{count_elements(std::span(x.shape).first(x.rank() - 1)), x.shape.back()};
  if (x.dtype == call.dtype()) {
    const std::optional<View> matrix = x.reshaped(shape);
    if (matrix && matrix->strides[1] == 1 && matrix->strides[0] >= shape[1]) return *matrix;
  }
  return *call.dispatcher.dense_copy(x, call.dtype()).reshaped(shape);
}

// `dtype`, or float32.
inline DType parameter_type(const View& x, DType dtype) {
  return x.dtype == dtype || dtype == DType::kFloat64 ? dtype : DType::kFloat32;
}

inline View as_parameter(const Call& call, const View& x, DType dtype) {
  return x ? call.dispatcher.dense(x, parameter_type(x, dtype)) : x;
}

// Describes views to an operation's checks, and keeps the copies among them until it is launched.
class Arguments {
 public:
  explicit Arguments(const Call& call) : call_(call), operands_(call.dispatcher.context()) {}

  serrate_tensor operator()(View view) { return kept_.emplace_back(std::move(view)).tensor(); }
  serrate_tensor parameter(int index) { return (*this)(as_parameter(call_, call_.operands[index], call_.dtype())); }

  template <class Args, class Check>
  void launch(const Args& args, Check check, int64_t operation = kModelTag) {
    call_.dispatcher.launch(check(operands_, args), operation);
  }

 private:
  const Call& call_;
  Operands operands_;
  std::vector<View> kept_;
};

}  // namespace serrate::graph
