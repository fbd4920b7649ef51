// From a DType to the type that a kernel is built for.
#pragma once

#include "cuda/ptx/element.cuh"

namespace serrate::cuda {

// The type that arithmetic on T is done in.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Calls body(T{}) with float16's, bfloat16's or float32's type.
template <class Body>
void with_narrow_float_type(DType dtype, Body&& body) {
  if (dtype == DType::kFloat16) return body(Half{});
  if (dtype == DType::kBFloat16) return body(BFloat16{});
  body(float{});
}

// The same, or with float64's.
template <class Body>
void with_float_type(DType dtype, Body&& body) {
  if (dtype == DType::kFloat64) return body(double{});
  with_narrow_float_type(dtype, body);
}

}  // namespace serrate::cuda
