#include "cuda/runtime/tensor_map.hpp"

#include <array>

#include "cuda/runtime/driver.hpp"

namespace serrate::cuda {

CUtensorMap encode_tensor_map(const void* data, int element_bytes, std::span<const MapAxis> axes) {
  static auto* const encode = find_in_driver<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  constexpr size_t kMaxAxes = 5;
  std::array<cuuint64_t, kMaxAxes> sizes{};
  std::array<cuuint64_t, kMaxAxes> strides{};
  std::array<cuuint32_t, kMaxAxes> box{};
  const std::array<cuuint32_t, kMaxAxes> steps{1, 1, 1, 1, 1};
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    sizes.at(axis) = axes[axis].size;
    strides.at(axis) = axes[axis].stride_bytes;
    box.at(axis) = axes[axis].box;
  }
  const CUtensorMapDataType type = element_bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                   : element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                                        : CU_TENSOR_MAP_DATA_TYPE_UINT32;
  const int box_bytes = axes[0].box * element_bytes;
  const CUtensorMapSwizzle swizzle = box_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : box_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                       : CU_TENSOR_MAP_SWIZZLE_32B;
  [[gnu::aligned(64)]] CUtensorMap map;
  const CUresult status = encode(&map, type, axes.size(), const_cast<void*>(data), sizes.data(), &strides[1],
                                 box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    fail(SERRATE_ERROR_DEVICE, "CUDA failed to encode a tensor map: driver error {}", static_cast<int>(status));
  }
  return CUtensorMap(map);  // A copy: GCC may not align the caller's temporary as the driver needs.
}

CUtensorMap map_rows(const void* data, int element_bytes, int64_t rows, int64_t row_stride, int64_t width,
                     int box_rows) {
  const MapAxis axes[] = {{width, 0, 128 / element_bytes}, {rows, row_stride * element_bytes, box_rows}};
  return encode_tensor_map(data, element_bytes, axes);
}

CUtensorMap encode_ragged_map(const void* data, MapAxis columns, MapAxis heads, int64_t row_stride_bytes,
                              int box_rows) {
  constexpr int64_t kAnyCoordinate = int64_t{1} << 31;
  const MapAxis axes[] = {columns,
                          heads,
                          {kRaggedRows, row_stride_bytes, box_rows},
                          {kAnyCoordinate, kRaggedStrideSum - row_stride_bytes, 1},
                          {kAnyCoordinate, row_stride_bytes, 1}};
  return encode_tensor_map(data, 2, axes);
}

}  // namespace serrate::cuda
