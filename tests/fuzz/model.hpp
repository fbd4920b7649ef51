#pragma once

#include "serrate/model.h"

namespace fuzz {

// Optimises and prepares a graph, and runs it at a few sizes if its values are small. The bits of `choices` select the
// options; 0 is the defaults.
void exercise_model(const serrate_graph* graph, uint64_t choices);

}  // namespace fuzz
