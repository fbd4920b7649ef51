// Texts as the C ABI takes them: their bytes end to end, and offsets.
#pragma once

#include <string_view>
#include <vector>

#include "core/tensor.hpp"

namespace serrate::text {

struct Texts {
  // `args` has the fields of serrate_tokenizer_encode_args.
  template <class Args>
  explicit Texts(const Args& args)
      : Texts({args.texts, "texts"}, {args.text_offsets, "text_offsets"}, {args.pairs, "pairs"},
              {args.pair_offsets, "pair_offsets"}) {}
  Texts(const Tensor& bytes, const Tensor& offsets, const Tensor& pair_bytes, const Tensor& pair_offsets);

  std::vector<std::string_view> texts, pairs;
};

// Throws unless the tensor's elements can be reached on the host.
const Tensor& require_on_host(const Tensor& tensor);

std::string_view as_text(const Tensor& bytes);

}  // namespace serrate::text
