// One element at a time, for the generic kernels of both back ends. They compute in float, double or int64_t, and
// convert on each load and store, so that no kernel is built for each type.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/math/activation.hpp"
#include "core/math/walk.hpp"

namespace serrate {

enum class Arithmetic : int32_t { kFloat, kDouble, kInteger };

constexpr Arithmetic arithmetic_for(DType dtype) {
  if (dtype == DType::kFloat64) return Arithmetic::kDouble;
  const bool is_float = dtype == DType::kFloat32 || dtype == DType::kFloat16 || dtype == DType::kBFloat16;
  return is_float ? Arithmetic::kFloat : Arithmetic::kInteger;
}

// Calls `body` with a zero of the type that is computed in.
template <class Body>
void with_number_type(Arithmetic arithmetic, const Body& body) {
  if (arithmetic == Arithmetic::kFloat) return body(float{});
  if (arithmetic == Arithmetic::kDouble) return body(double{});
  body(int64_t{});
}

// Any byte but 0 is true.
enum class Flag : uint8_t {};

// A float becomes an integer by truncation, which saturates at int64's limits and gives 0 for NaN.
template <class To, class From>
SERRATE_HOST_DEVICE To convert(From value) {
  if constexpr (std::is_same_v<From, Flag>) {
    return static_cast<To>(value != Flag{});
  } else if constexpr (std::is_class_v<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Flag>) {
    return static_cast<Flag>(value != 0);
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    if (std::fabs(value) < From{0x1p63}) return static_cast<To>(static_cast<int64_t>(value));
    return static_cast<To>(value > 0 ? INT64_MAX : value < 0 ? INT64_MIN : 0);
  } else {
    return static_cast<To>(value);
  }
}

// Access to an AnyArray, given a back end's two 16-bit types.
template <class Half, class BFloat16>
struct ElementAccess {
  // Calls `body` with a pointer of the array's type.
  template <class Body>
  static SERRATE_HOST_DEVICE void visit(const AnyArray& array, const Body& body) {
    if (array.dtype == DType::kFloat32) return body(static_cast<float*>(array.data));
    if (array.dtype == DType::kBFloat16) return body(static_cast<BFloat16*>(array.data));
    if (array.dtype == DType::kFloat16) return body(static_cast<Half*>(array.data));
    if (array.dtype == DType::kInt64) return body(static_cast<int64_t*>(array.data));
    if (array.dtype == DType::kInt32) return body(static_cast<int32_t*>(array.data));
    if (array.dtype == DType::kBool) return body(static_cast<Flag*>(array.data));
    if (array.dtype == DType::kFloat64) return body(static_cast<double*>(array.data));
    if (array.dtype == DType::kInt8) return body(static_cast<int8_t*>(array.data));
    body(static_cast<uint8_t*>(array.data));
  }

  template <class Number>
  static SERRATE_HOST_DEVICE Number load(const AnyArray& array, int64_t offset) {
    Number value{};
    visit(array, [&](auto* data) { value = convert<Number>(data[offset]); });
    return value;
  }

  template <class Number>
  static SERRATE_HOST_DEVICE void store(const AnyArray& array, int64_t offset, Number value) {
    visit(array, [&](auto* data) { data[offset] = convert<std::remove_pointer_t<decltype(data)>>(value); });
  }
};

// clang-format off
enum class Function : int32_t {
  kCopy, kPosition,
  kNegate, kAbs, kSign, kSqrt, kExp, kLog, kErf, kTanh, kSigmoid, kSin, kCos, kFloor, kCeil, kActivation, kIsNan, kNot,
  kAdd, kSubtract, kMultiply, kDivide, kMin, kMax, kPower, kRemainder, kEqual, kLess, kLessOrEqual, kAnd, kOr, kWhere,
};
// clang-format on

namespace scalar {

template <class Number>
SERRATE_HOST_DEVICE bool is_nan(Number value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

// NaN wins these two.
template <class Number>
SERRATE_HOST_DEVICE Number least(Number a, Number b) {
  return is_nan(b) || b < a ? b : a;
}

template <class Number>
SERRATE_HOST_DEVICE Number most(Number a, Number b) {
  return is_nan(b) || b > a ? b : a;
}

SERRATE_HOST_DEVICE int64_t power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  for (auto factor = static_cast<uint64_t>(base); exponent != 0; exponent /= 2, factor *= factor) {
    if (exponent % 2 != 0) result *= factor;
  }
  return static_cast<int64_t>(result);
}

SERRATE_HOST_DEVICE float activated(Activation activation, float x) { return activate(activation, x); }

SERRATE_HOST_DEVICE double activated(Activation activation, double x) {
  constexpr double kHalfRootTwo = 0.70710678118654752440, kTanhFactor = 1.59576912160573071176;
  if (activation == Activation::kNone) return x;
  if (activation == Activation::kRelu) return x < 0 ? 0 : x;
  if (activation == Activation::kGelu) return x / 2 * (1 + std::erf(x * kHalfRootTwo));
  return x / (1 + std::exp(activation == Activation::kSilu ? -x : -kTanhFactor * (x + 0.044715 * x * x * x)));
}

// Integers wrap around.
SERRATE_HOST_DEVICE int64_t calculate(Function function, Activation /*activation*/, int64_t a, int64_t b) {
  const auto left = static_cast<uint64_t>(a), right = static_cast<uint64_t>(b);
  const auto negated = static_cast<int64_t>(0 - left);
  // clang-format off
  switch (function) {
    case Function::kNegate: return negated;
    case Function::kAbs: return a < 0 ? negated : a;
    case Function::kAdd: return static_cast<int64_t>(left + right);
    case Function::kSubtract: return static_cast<int64_t>(left - right);
    case Function::kMultiply: return static_cast<int64_t>(left * right);
    case Function::kDivide: return b == 0 ? 0 : b == -1 ? negated : a / b;
    case Function::kRemainder: return b == 0 || b == -1 ? 0 : a % b;
    case Function::kPower: return power(a, b);
    case Function::kNot: return a == 0;
    case Function::kAnd: return a != 0 && b != 0;
    case Function::kOr: return a != 0 || b != 0;
    default: return a;
  }
  // clang-format on
}

template <class Real>
SERRATE_HOST_DEVICE Real calculate(Function function, Activation activation, Real a, Real b) {
  // clang-format off
  switch (function) {
    case Function::kNegate: return -a;
    case Function::kAbs: return std::fabs(a);
    case Function::kSqrt: return std::sqrt(a);
    case Function::kExp: return std::exp(a);
    case Function::kLog: return std::log(a);
    case Function::kErf: return std::erf(a);
    case Function::kTanh: return std::tanh(a);
    case Function::kSigmoid: return 1 / (1 + std::exp(-a));
    case Function::kSin: return std::sin(a);
    case Function::kCos: return std::cos(a);
    case Function::kFloor: return std::floor(a);
    case Function::kCeil: return std::ceil(a);
    case Function::kActivation: return activated(activation, a);
    case Function::kIsNan: return is_nan(a);
    case Function::kAdd: return a + b;
    case Function::kSubtract: return a - b;
    case Function::kMultiply: return a * b;
    case Function::kDivide: return a / b;
    case Function::kRemainder: return std::fmod(a, b);
    case Function::kPower: return b == 2 ? a * a : std::pow(a, b);
    default: return a;
  }
  // clang-format on
}

// kPosition is a copy here: the kernel passes the position as `a`.
template <class Number>
SERRATE_HOST_DEVICE Number apply(Function function, Activation activation, Number a, Number b, Number c) {
  // clang-format off
  switch (function) {
    case Function::kSign: return a > 0 ? 1 : a < 0 ? -1 : a;
    case Function::kMin: return least(a, b);
    case Function::kMax: return most(a, b);
    case Function::kEqual: return a == b;
    case Function::kLess: return a < b;
    case Function::kLessOrEqual: return a <= b;
    case Function::kWhere: return a != 0 ? b : c;
    default: return calculate(function, activation, a, b);
  }
  // clang-format on
}

}  // namespace scalar
}  // namespace serrate
