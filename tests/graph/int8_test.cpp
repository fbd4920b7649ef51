// A model's int8 weights, which the CPU packs in panels that no operation's caller can pass.
#include <algorithm>

#include "robustness/encoder.hpp"

using namespace robustness;

namespace {

// Each row is int8 values, with 127 among them, times a power of two of its own. Quantising it loses nothing.
Array quantizable(Random& random, int64_t rows, int64_t depth) {
  Array array = random.integers(kFloat32, {rows, depth}, -127, 127);
  for (int64_t row = 0; row < rows; ++row) {
    array[row * depth + random.integer(0, depth - 1)] = 127;
    const double scale = random.pick({0.5, 1.0, 2.0});
    for (int64_t k = 0; k < depth; ++k) array[row * depth + k] *= scale;
  }
  return array;
}

void check_layer(Random& random, int64_t depth, int64_t columns, bool has_relu) {
  const Array weight = quantizable(random, columns, depth), bias = random.integers(kFloat32, {columns}, -999, 999);
  OnnxWriter onnx;
  const std::string input_name = onnx.input("x", kFloat32, {"rows", std::to_string(depth)});
  const std::string product = onnx.node("MatMul", {input_name, onnx.node("Transpose", {onnx.constant(weight)})});
  const std::string sum = onnx.node("Add", {product, onnx.constant(bias)});
  const std::string file = onnx.finish({has_relu ? onnx.node("Relu", {sum}) : sum});
  for (const Backend& backend : backends()) {
    const Model model = make_model(backend, file, {.dtype = kFloat32, .int8_linears = 1});
    for (const int64_t rows : {1, 2, 3, 4, 5, 6, 7, 53}) {
      INFO(backend.name, ": ", rows, " rows by ", columns, " columns, of depth ", depth, has_relu ? ", with ReLU" : "");
      const Array x = quantizable(random, rows, depth);
      Array wanted = filled(kFloat32, {rows, columns});
      for (int64_t i = 0; i < wanted.size(); ++i) {
        wanted[i] = bias[i % columns];
        for (int64_t k = 0; k < depth; ++k) wanted[i] += x[i / columns * depth + k] * weight[i % columns * depth + k];
        if (has_relu) wanted[i] = std::max(wanted[i], 0.0);
      }
      // Quantising rounds this away, which shows that it happened.
      Array nudged = x;
      for (double& value : nudged.values) value += value == 0 ? 0.125 : 0;
      const DeviceTensor in = input(backend, nudged), out = output(backend, kFloat32, wanted.shape);
      must(serrate_model_run(model.get(), &in.raw(), 1, &out.raw(), 1, backend.stream));
      must(finish(backend));
      CHECK(is_close(out.read(), wanted, 0));
    }
  }
}

}  // namespace

TEST_SUITE("graph/int8") {
  TEST_CASE("a layer whose operands fit int8 is exact, at sizes around the edges of vectors and panels") {
    Random random(1);
    // No depth is a multiple of 16, whose channels would be mixed.
    for (const auto& [depth, columns] :
         {std::pair<int64_t, int64_t>{3, 64}, {17, 15}, {20, 17}, {24, 66}, {43, 129}, {61, 403}, {78, 48}}) {
      for (const bool has_relu : {false, true}) check_layer(random, depth, columns, has_relu);
    }
  }
}
