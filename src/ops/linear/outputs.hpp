#pragma once

#include "ops/common/output_shape.hpp"
#include "serrate/linear.h"

namespace serrate {

Outputs outputs_of(const serrate_linear_args& args);
Outputs outputs_of(const serrate_matmul_int8_args& args);
Outputs outputs_of(const serrate_quantized_linear_args& args);
Outputs outputs_of(const serrate_quantize_args& args);
Outputs outputs_of(const serrate_dequantize_args& args);

}  // namespace serrate
