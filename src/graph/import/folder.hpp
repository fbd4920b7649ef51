// Files that a model names in its own folder.
#pragma once

#include <string>

namespace serrate::graph {

// Also true of a link that leads nowhere, so that reading it gives the error.
bool is_present(const std::string& path);

// The real path of `location`, which the file `model` names relative to its own folder. Throws if that leaves the
// folder, by its spelling or through a link. `what` stands for the location in that error.
std::string find_beside(const std::string& model, const std::string& location, const std::string& what);

}  // namespace serrate::graph
