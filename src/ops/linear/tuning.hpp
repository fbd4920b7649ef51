#pragma once

#include "core/context.hpp"
#include "serrate/tuning.h"

namespace serrate {

serrate_tune_result tune(const Context& context, const serrate_tune_args& args);

}  // namespace serrate
