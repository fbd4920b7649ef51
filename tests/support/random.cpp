#include "support/random.hpp"

#include <numbers>

namespace harness {

// SplitMix64.
uint64_t Random::bits() {
  uint64_t mixed = state_ += 0x9E3779B97F4A7C15;
  mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9;
  mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB;
  return mixed ^ mixed >> 31;
}

int64_t Random::integer(int64_t least, int64_t most) {
  return least + static_cast<int64_t>(bits() % static_cast<uint64_t>(most - least + 1));
}

double Random::uniform(double least, double bound) {
  return least + (bound - least) * 0x1p-53 * static_cast<double>(bits() >> 11);
}

// The sum of four uniform numbers is close enough, and needs no logarithm.
double Random::normal() {
  const uint64_t word = bits();
  const auto sum = static_cast<int64_t>((word & 0xFFFF) + (word >> 16 & 0xFFFF) + (word >> 32 & 0xFFFF) + (word >> 48));
  const double low_bits = 0x1p-53 * static_cast<double>(state_ >> 11);
  return ((static_cast<double>(sum) + low_bits) * 0x1p-16 - 2) * std::numbers::sqrt3;
}

Array Random::normals(int32_t dtype, const Sizes& shape, double deviation, double mean) {
  Array array = filled(dtype, shape);
  for (double& value : array.values) value = round_to(dtype, mean + deviation * normal());
  return array;
}

Array Random::uniforms(int32_t dtype, const Sizes& shape, double least, double bound) {
  Array array = filled(dtype, shape);
  for (double& value : array.values) value = round_to(dtype, uniform(least, bound));
  return array;
}

Array Random::integers(int32_t dtype, const Sizes& shape, int64_t least, int64_t most) {
  Array array = filled(dtype, shape);
  for (double& value : array.values) value = round_to(dtype, static_cast<double>(integer(least, most)));
  return array;
}

Sizes Random::lengths(int64_t count, int64_t least, int64_t most) {
  Sizes result(static_cast<size_t>(count));
  for (int64_t& length : result) length = integer(least, most);
  return result;
}

}  // namespace harness
