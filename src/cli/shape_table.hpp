// Reads the shapes of products from a CSV file, as people and spreadsheets save one.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <vector>

namespace serrate::cli {

struct Shape {
  int64_t m = 0;
  int64_t k = 0;
  int64_t n = 0;

  auto operator<=>(const Shape&) const = default;
};

// Throws an error that names `source` and the line. It never guesses at a number.
std::vector<Shape> read_shape_table(const std::string& bytes, const std::string& source);

// "MxKxN", or the three with commas between them.
Shape read_shape(const std::string& text);

}  // namespace serrate::cli
