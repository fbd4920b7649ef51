// The older BERT folders, which have a vocab.txt and no tokenizer.json.
#pragma once

#include <string>

namespace serrate::text {

// The tokenizer.json that the folder's vocab.txt and tokenizer_config.json stand for.
std::string describe_bert_tokenizer(const std::string& folder);

}  // namespace serrate::text
