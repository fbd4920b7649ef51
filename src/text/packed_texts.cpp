#include "text/packed_texts.hpp"

#include "core/offsets.hpp"
#include "core/require.hpp"

namespace serrate::text {

namespace {

std::vector<std::string_view> unpack_texts(const Tensor& bytes, const Tensor& offsets) {
  const std::string_view all = as_text(bytes);
  offsets.require_present().require_dtype({DType::kInt32, DType::kInt64}).require_rank(1, 1, "[count + 1]");
  require(require_on_host(offsets).size(0) > 0, "{} is empty; it must have an entry more than there are texts",
          offsets.name());
  const IndexArray bounds{offsets.data(), offsets.stride(0), offsets.dtype() == DType::kInt64};
  std::vector<std::string_view> texts(offsets.size(0) - 1);
  for (int64_t index = 0; index < std::ssize(texts); ++index) {
    const int64_t begin = bounds[index], end = bounds[index + 1];
    if (const Fault fault = check_segment(index, begin, end, bytes.size(0))) {
      fail(SERRATE_ERROR_FAULT, "{}[{}] is {}; offsets must not decrease, and must lie within the {} bytes of {}",
           offsets.name(), fault.index, fault.value, bytes.size(0), bytes.name());
    }
    texts[index] = all.substr(begin, end - begin);
  }
  return texts;
}

}  // namespace

Texts::Texts(const Tensor& bytes, const Tensor& offsets, const Tensor& pair_bytes, const Tensor& pair_offsets)
    : texts(unpack_texts(bytes, offsets)) {
  if (!pair_bytes && !pair_offsets) return;
  pairs = unpack_texts(pair_bytes, pair_offsets);
  require(pairs.size() == texts.size(), "there are {} texts and {} pairs; each text must have one", texts.size(),
          pairs.size());
}

const Tensor& require_on_host(const Tensor& tensor) {
  require(tensor.raw().device_type != SERRATE_DEVICE_CUDA, "{} is on a GPU; it must be in host memory", tensor.name());
  require(tensor.elements() == 0 || tensor.data() != nullptr, "{} has elements, but its address is 0", tensor.name());
  return tensor;
}

std::string_view as_text(const Tensor& bytes) {
  bytes.require_present().require_dtype({DType::kUInt8}).require_rank(1, 1, "[bytes]").require_contiguous_rows();
  return {static_cast<const char*>(require_on_host(bytes).data()), static_cast<size_t>(bytes.size(0))};
}

}  // namespace serrate::text
