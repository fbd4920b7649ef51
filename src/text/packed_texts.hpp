// Texts as the C ABI takes them: their bytes end to end, and offsets.
#pragma once

#include <string_view>
#include <vector>

#include "core/tensor.hpp"

namespace serrate::text {

std::vector<std::string_view> unpack_texts(const Tensor& bytes, const Tensor& offsets);

}  // namespace serrate::text
