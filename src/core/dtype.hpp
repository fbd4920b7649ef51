#pragma once

#include <cstdint>

#include "core/host_device.hpp"
#include "serrate/core.h"

namespace serrate {

enum class DType : int32_t {
  kNone = SERRATE_DTYPE_NONE,
  kFloat32 = SERRATE_DTYPE_FLOAT32,
  kFloat16 = SERRATE_DTYPE_FLOAT16,
  kBFloat16 = SERRATE_DTYPE_BFLOAT16,
  kFloat64 = SERRATE_DTYPE_FLOAT64,
  kInt32 = SERRATE_DTYPE_INT32,
  kInt64 = SERRATE_DTYPE_INT64,
  kBool = SERRATE_DTYPE_BOOL,
  kInt8 = SERRATE_DTYPE_INT8,
  kUInt8 = SERRATE_DTYPE_UINT8,
  kFloat8 = SERRATE_DTYPE_FLOAT8_E4M3,
};

// Bytes in an element; 0 for a value that is no type.
SERRATE_HOST_DEVICE constexpr int size_of(DType dtype) {
  switch (dtype) {
    case DType::kBool:
    case DType::kInt8:
    case DType::kUInt8:
    case DType::kFloat8:
      return 1;
    case DType::kFloat16:
    case DType::kBFloat16:
      return 2;
    case DType::kFloat32:
    case DType::kInt32:
      return 4;
    case DType::kFloat64:
    case DType::kInt64:
      return 8;
    default:
      return 0;
  }
}

constexpr const char* name_of(DType dtype) {
  constexpr const char* kNames[] = {"absent", "float32", "float16", "bfloat16", "float64",    "int32",
                                    "int64",  "bool",    "int8",    "uint8",    "float8_e4m3"};
  return size_of(dtype) == 0 && dtype != DType::kNone ? "unknown" : kNames[static_cast<int>(dtype)];
}

}  // namespace serrate
