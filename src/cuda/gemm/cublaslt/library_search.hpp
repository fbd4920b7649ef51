// Opens one of NVIDIA's libraries, but never from a place where another user could have put it.
#pragma once

#include <string>

namespace serrate::cuda {

// Tries the places in docs/linear.md. `pip_folder` is within the folder that holds this library's own. Returns null,
// and adds the reason for each place to `failures`, if none has it.
void* search_for_library(const std::string& name, const std::string& pip_folder, std::string& failures);

}  // namespace serrate::cuda
