// The parser of `serrate tune --csv` and `--shape`: any text is refused with its source, or gives positive sizes.
#include "cli/shape_table.hpp"

#include <stdexcept>

#include "expect.hpp"

using namespace serrate::cli;
using fuzz::expect;

namespace {

template <class Read>
std::vector<Shape> shapes_or_refusal(std::string_view source, Read read, std::string_view advice = "") {
  try {
    std::vector<Shape> shapes = read();
    expect(!shapes.empty(), "a table without shapes is refused");
    return shapes;
  } catch (const std::runtime_error& error) {
    expect(std::string_view(error.what()).starts_with(source), "a refusal names its source", error.what());
    expect(std::string_view(error.what()).find(advice) != advice.npos, "a refusal says what to do", error.what());
    return {};
  }
}

void expect_round_trip(const std::vector<Shape>& shapes) {
  if (shapes.empty()) return;
  std::string table = "m,k,n\n";
  for (const Shape& shape : shapes) {
    expect(shape.m > 0 && shape.k > 0 && shape.n > 0, "sizes are positive");
    table += std::to_string(shape.m) + "," + std::to_string(shape.k) + "," + std::to_string(shape.n) + "\n";
  }
  expect(read_shape_table(table, "plain") == shapes, "the shapes read the same from a plain table", table);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string text(reinterpret_cast<const char*>(data), size);
  const auto read_table = [&] { return read_shape_table(text, "file"); };
  const bool is_never_utf8_text = text.find_first_of(std::string_view("\0\xFE\xFF", 3)) != text.npos;
  expect_round_trip(shapes_or_refusal("file: ", read_table, is_never_utf8_text ? "save it as CSV" : ""));
  expect_round_trip(shapes_or_refusal("shape \"", [&] { return std::vector{read_shape(text)}; }));
  return 0;
}
