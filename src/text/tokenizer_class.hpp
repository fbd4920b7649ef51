// transformers does not take a tokenizer.json as it is: some classes rebuild its first steps from
// tokenizer_config.json.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "core/settings.hpp"

namespace serrate::text {

// Makes the same changes to the file's contents. `model_type` chooses the class if `config` names none.
void apply_tokenizer_config(const Setting& config, std::string_view model_type, nlohmann::json& file);

}  // namespace serrate::text
