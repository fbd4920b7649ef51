#pragma once

#include "ops/memory.hpp"

struct serrate_buffer {
  serrate::Buffer buffer;
};
