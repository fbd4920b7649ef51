// Host arrays, and number formats written apart from the library's so that each checks the other.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "serrate/core.h"

namespace harness {

using Sizes = std::vector<int64_t>;

inline constexpr int32_t kFloat64 = SERRATE_DTYPE_FLOAT64;
inline constexpr int32_t kFloat32 = SERRATE_DTYPE_FLOAT32;
inline constexpr int32_t kFloat16 = SERRATE_DTYPE_FLOAT16;
inline constexpr int32_t kBFloat16 = SERRATE_DTYPE_BFLOAT16;
inline constexpr int32_t kFloat8 = SERRATE_DTYPE_FLOAT8_E4M3;
inline constexpr int32_t kInt64 = SERRATE_DTYPE_INT64;
inline constexpr int32_t kInt32 = SERRATE_DTYPE_INT32;
inline constexpr int32_t kInt8 = SERRATE_DTYPE_INT8;
inline constexpr int32_t kUInt8 = SERRATE_DTYPE_UINT8;
inline constexpr int32_t kBool = SERRATE_DTYPE_BOOL;
inline constexpr int32_t kFloatTypes[] = {kFloat32, kFloat16, kBFloat16};
inline constexpr int32_t kIndexTypes[] = {kInt32, kInt64};
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

const char* dtype_name(int32_t dtype);
int64_t dtype_bytes(int32_t dtype);
bool is_float(int32_t dtype);
double largest_finite(int32_t dtype);
// The distance from a float type's values near `value` to their neighbours.
double spacing(int32_t dtype, double value);
// The nearest value of the type, with ties to even. Floats overflow to infinity; integers saturate.
double round_to(int32_t dtype, double value);
void encode(int32_t dtype, double value, void* element);
double decode(int32_t dtype, const void* element);

// A row-major array. Its values are doubles whatever its type; they are rounded to the type on their way to a device.
struct Array {
  int32_t dtype = SERRATE_DTYPE_NONE;  // NONE stands for an absent tensor.
  Sizes shape;
  std::vector<double> values;

  explicit operator bool() const { return dtype != SERRATE_DTYPE_NONE; }
  int64_t size() const { return static_cast<int64_t>(values.size()); }
  double& operator[](int64_t index) { return values[static_cast<size_t>(index)]; }
  double operator[](int64_t index) const { return values[static_cast<size_t>(index)]; }
};

Array filled(int32_t dtype, const Sizes& shape, double value = 0);
Array converted(Array array, int32_t dtype);
Array vector_of(int32_t dtype, const Sizes& values);
// Entries [begin, end) of the first axis.
Array rows_of(const Array& array, int64_t begin, int64_t end);

int64_t product(const Sizes& sizes);
Sizes offsets_of(const Sizes& lengths, int64_t first = 0);
// "[1, 2, 3]", with a long list cut short.
std::string list_text(const Sizes& values);
// The coordinates of the element at a row-major `index`.
Sizes coordinates(const Sizes& shape, int64_t index);

}  // namespace harness
