#include "support/array.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace harness {
namespace {

struct Format {
  const char* name;
  int64_t bytes;
  double largest;
  int fraction_bits = 0;  // 0 for an integer type.
  int least_exponent = 0;
};

// Indexed by SERRATE_DTYPE_ value.
constexpr Format kFormats[] = {
    {"none", 1, 0},
    {"float32", 4, 0x1.fffffep127, 23, -126},
    {"float16", 2, 65504, 10, -14},
    {"bfloat16", 2, 0x1.fep127, 7, -126},
    {"float64", 8, 0x1.fffffffffffffp1023, 52, -1022},
    {"int32", 4, 0x1p31 - 1},
    {"int64", 8, 0x1p63},
    {"bool", 1, 255},
    {"int8", 1, 127},
    {"uint8", 1, 255},
    {"float8_e4m3", 1, 448, 3, -6},
};

int exponent_of(double value) { return static_cast<int>(std::bit_cast<uint64_t>(value) >> 52 & 0x7FF) - 1023; }

double power_of_two(int exponent) {
  return exponent < -1022 ? std::ldexp(1, exponent)
                          : std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

// Float16's bits count its steps from zero: 1024 subnormal ones, then 1024 for each exponent.
uint16_t float16_bits(double rounded) {
  const int sign = std::signbit(rounded) ? 0x8000 : 0;
  if (!std::isfinite(rounded)) return static_cast<uint16_t>(sign | (std::isnan(rounded) ? 0x7E00 : 0x7C00));
  const int exponent = std::max(exponent_of(rounded), -14);
  const auto steps = static_cast<int>(std::abs(rounded) * power_of_two(10 - exponent));
  return static_cast<uint16_t>(sign | ((exponent + 14) * 1024 + steps));
}

double float16_value(uint16_t bits) {
  const int field = bits >> 10 & 31;
  const int fraction = bits & 1023;
  double magnitude = (field == 0 ? 2 * fraction : 1024 + fraction) * power_of_two(field - 25);
  if (field == 31) magnitude = fraction == 0 ? kInfinity : kNaN;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

// The same, with 8 steps for each exponent, and NaN in place of the last.
uint8_t float8_bits(double rounded) {
  const int sign = std::signbit(rounded) ? 0x80 : 0;
  if (std::isnan(rounded)) return static_cast<uint8_t>(sign | 0x7F);
  const int exponent = std::max(exponent_of(rounded), -6);
  const auto steps = static_cast<int>(std::abs(rounded) * power_of_two(3 - exponent));
  return static_cast<uint8_t>(sign | ((exponent + 6) * 8 + steps));
}

double float8_value(uint8_t bits) {
  const int field = bits >> 3 & 15;
  const int fraction = bits & 7;
  const double magnitude = (field == 0 ? 2 * fraction : 8 + fraction) * power_of_two(field - 10);
  if (magnitude > 448) return kNaN;
  return (bits & 0x80) != 0 ? -magnitude : magnitude;
}

template <class T>
void store(void* element, T value) {
  std::memcpy(element, &value, sizeof value);
}

template <class T>
T load(const void* element) {
  T value;
  std::memcpy(&value, element, sizeof value);
  return value;
}

}  // namespace

const char* dtype_name(int32_t dtype) { return kFormats[dtype].name; }

int64_t dtype_bytes(int32_t dtype) { return kFormats[dtype].bytes; }

bool is_float(int32_t dtype) { return kFormats[dtype].fraction_bits > 0; }

double largest_finite(int32_t dtype) { return kFormats[dtype].largest; }

double spacing(int32_t dtype, double value) {
  const Format& format = kFormats[dtype];
  return power_of_two(std::max(exponent_of(value), format.least_exponent) - format.fraction_bits);
}

double round_to(int32_t dtype, double value) {
  const double largest = largest_finite(dtype);
  if (!is_float(dtype)) {
    return std::clamp(std::nearbyint(value), dtype == kBool || dtype == kUInt8 ? 0 : -largest - 1, largest);
  }
  if (dtype == kFloat64 || std::isnan(value)) return value;
  if (dtype == SERRATE_DTYPE_FLOAT8_E4M3) value = std::clamp(value, -largest, largest);  // It has no infinity.
  if (std::abs(value) >= 2 * largest) return std::copysign(kInfinity, value);
  // Adding a number whose last bit is worth one step makes the processor round to that step.
  const double shift = spacing(dtype, value) * 0x1p52;
  const double magnitude = std::abs(value) + shift - shift;
  return std::copysign(magnitude > largest ? kInfinity : magnitude, value);
}

void encode(int32_t dtype, double value, void* element) {
  value = round_to(dtype, value);
  switch (dtype) {
    case kFloat64:
      return store(element, value);
    case kFloat32:
      return store(element, static_cast<float>(value));
    case kFloat16:
      return store(element, float16_bits(value));
    case kBFloat16:
      return store(element, static_cast<uint16_t>(std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16));
    case SERRATE_DTYPE_FLOAT8_E4M3:
      return store(element, float8_bits(value));
    case kInt64:
      return store(element, value >= 0x1p63 ? INT64_MAX : static_cast<int64_t>(value));
    case kInt32:
      return store(element, static_cast<int32_t>(value));
    default:
      return store(element, static_cast<uint8_t>(static_cast<int>(value)));
  }
}

double decode(int32_t dtype, const void* element) {
  switch (dtype) {
    case kFloat64:
      return load<double>(element);
    case kFloat32:
      return load<float>(element);
    case kFloat16:
      return float16_value(load<uint16_t>(element));
    case kBFloat16:
      return std::bit_cast<float>(uint32_t{load<uint16_t>(element)} << 16);
    case SERRATE_DTYPE_FLOAT8_E4M3:
      return float8_value(load<uint8_t>(element));
    case kInt64:
      return static_cast<double>(load<int64_t>(element));
    case kInt32:
      return load<int32_t>(element);
    case kInt8:
      return load<int8_t>(element);
    default:
      return load<uint8_t>(element);
  }
}

Array filled(int32_t dtype, const Sizes& shape, double value) {
  return {dtype, shape, std::vector<double>(static_cast<size_t>(product(shape)), round_to(dtype, value))};
}

Array converted(Array array, int32_t dtype) {
  array.dtype = dtype;
  for (double& value : array.values) value = round_to(dtype, value);
  return array;
}

Array vector_of(int32_t dtype, const Sizes& values) {
  return converted({dtype, {std::ssize(values)}, {values.begin(), values.end()}}, dtype);
}

Array rows_of(const Array& array, int64_t begin, int64_t end) {
  Sizes shape = array.shape;
  shape[0] = 1;
  const int64_t row = product(shape);
  shape[0] = end - begin;
  return {array.dtype, shape, {array.values.begin() + begin * row, array.values.begin() + end * row}};
}

int64_t product(const Sizes& sizes) {
  int64_t result = 1;
  for (const int64_t size : sizes) result *= size;
  return result;
}

Sizes offsets_of(const Sizes& lengths, int64_t first) {
  Sizes offsets{first};
  for (const int64_t length : lengths) offsets.push_back(offsets.back() + length);
  return offsets;
}

std::string list_text(const Sizes& values) {
  constexpr size_t kMostShown = 24;
  std::string list = "[";
  for (size_t i = 0; i < std::min(values.size(), kMostShown); ++i) {
    list.append(i > 0 ? ", " : "").append(std::to_string(values[i]));
  }
  if (values.size() > kMostShown) list.append(", ... ").append(std::to_string(values.size())).append(" in all");
  return list + "]";
}

Sizes coordinates(const Sizes& shape, int64_t index) {
  Sizes result(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    result[axis] = index % shape[axis];
    index /= shape[axis];
  }
  return result;
}

}  // namespace harness
