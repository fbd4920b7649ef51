// Runs any of the three products on a back end, and judges its result.
#pragma once

#include "linear/reference.hpp"
#include "support/harness.hpp"

namespace linear_tests {

using namespace harness;

struct Layouts {
  Layout x = {}, weight = {}, out = {}, vectors = {};
};

struct Shape {
  int64_t m, k, n;
};

// int8 into int32 is the exact product. Otherwise there is a bias, of `bias_dtype` if that is given.
Product random_product(Random& random, Shape shape, int32_t dtype, int32_t out_dtype, int32_t activation = 0,
                       int32_t bias_dtype = 0);
// Gaps, transposes, and odd addresses.
Layouts random_layouts(Random& random, const Product& product);
serrate_tensor transposed(serrate_tensor matrix);

// A product's tensors on a back end.
class Placed {
 public:
  Placed(const Backend& where, const Product& product, const Layouts& layouts = {});

  // Calls body(query, operation, args) with those of the operation that the types select.
  template <class Body>
  auto with_operation(const Body& body) const {
    if (dtype_bytes(x.raw().dtype) > 1) {
      return body(serrate_linear_workspace_size, serrate_linear,
                  serrate_linear_args{sizeof(serrate_linear_args), x, weight, bias, out, activation, allow_tf32});
    }
    if (out.raw().dtype == kInt32) {
      return body(serrate_matmul_int8_workspace_size, serrate_matmul_int8,
                  serrate_matmul_int8_args{sizeof(serrate_matmul_int8_args), x, transposed(weight), out});
    }
    return body(serrate_quantized_linear_workspace_size, serrate_quantized_linear,
                serrate_quantized_linear_args{sizeof(serrate_quantized_linear_args), x, x_scale, weight, weight_scale,
                                              bias, out, activation, 0});
  }

  int64_t workspace_bytes() const;
  // Runs it with a poisoned and guarded workspace.
  Array result() const;

  Backend backend;
  DeviceTensor x, weight, bias, x_scale, weight_scale, out;
  int32_t activation = 0;
  int32_t allow_tf32 = 0;
};

// The largest errors of two results can only be compared over hundreds of elements. This is a multiple of 8.
inline int64_t enough_columns(int64_t rows) { return 64 / rows * 8; }

Verdict is_right(const Array& found, const Expected& expected);
// Runs the product. A GPU is allowed the slack.
Verdict is_right(const Placed& placed, const Expected& expected);
void check_everywhere(const Product& product, const Layouts& layouts = {});

// The conversions, bit for bit, on every back end.
void check_quantize(const Array& x, const Array& fixed_scale = {}, const Layout& layout = {}, int32_t dtype = kInt8);
void check_dequantize(const Array& x, const Array& scale, const Array& column_scale, int32_t dtype,
                      const Layout& layout);

}  // namespace linear_tests
