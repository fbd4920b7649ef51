// Seeded test data that is the same with every compiler and standard library.
#pragma once

#include <initializer_list>

#include "support/array.hpp"

namespace harness {

class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t bits();
  int64_t integer(int64_t least, int64_t most);
  double uniform(double least = 0, double bound = 1);
  // Bell-shaped, with mean 0 and deviation 1.
  double normal();
  bool chance(double probability) { return uniform() < probability; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[integer(0, static_cast<int64_t>(choices.size()) - 1)];
  }

  // The values of these arrays are already rounded to `dtype`.
  Array normals(int32_t dtype, const Sizes& shape, double deviation = 1, double mean = 0);
  Array uniforms(int32_t dtype, const Sizes& shape, double least, double bound);
  Array integers(int32_t dtype, const Sizes& shape, int64_t least, int64_t most);
  Sizes lengths(int64_t count, int64_t least, int64_t most);

 private:
  uint64_t state_;
};

}  // namespace harness
