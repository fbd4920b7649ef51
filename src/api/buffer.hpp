#pragma once

#include "runtime/memory.hpp"

struct serrate_buffer {
  serrate::Buffer buffer;
};
