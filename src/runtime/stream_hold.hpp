// A buffer records an event on its streams when it is freed, so it puts off their destruction. In a language with a
// garbage collector, nothing else could promise the order of the two.
#pragma once

#include <memory>

namespace serrate {

// Points at `stream`. While it or a copy lives, destroy_when_unheld() leaves the stream alone.
std::shared_ptr<void> hold_stream(void* stream);

// Destroys a CUDA stream now, or when its last hold ends.
void destroy_when_unheld(void* stream);

}  // namespace serrate
