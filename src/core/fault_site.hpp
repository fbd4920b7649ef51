// Where in a model an index comes from. A GPU's fault has room for no text and may be read after its model is gone, so
// it carries a number in place of its operation, and the texts stay in a table of the process.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace serrate {

// The operation under which a step reports. `origins` has a text for each of its look-ups. Equal lists share a number;
// once the table is full, the result is kModelTag.
int64_t add_fault_site(const std::vector<std::string>& origins);

}  // namespace serrate
