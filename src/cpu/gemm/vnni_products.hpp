#pragma once

#include "cpu/gemm/dot_products.hpp"

namespace serrate::cpu {

// add_int8_products() by AVX-512 VNNI. Returns false, and does nothing, if that is not in use.
bool try_vnni_products(Int8Rows left, Int8Rows right, int64_t depth, uint32_t* sums, int64_t stride);

}  // namespace serrate::cpu
