// The pattern of Qwen and of Llama 3, written out, because a call of PCRE2 for each word takes most of their time.
#pragma once

#include "text/tokenizer/pre_tokenizer.hpp"

namespace serrate::text {

// Isolates each match. Empty for any other expression.
PreTokenizer::Stage split_as_qwen(std::string_view expression);

}  // namespace serrate::text
