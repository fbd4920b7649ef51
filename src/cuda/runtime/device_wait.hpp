// Waiting for a whole device. CUDA forbids that while any of its streams captures a graph, and ruins the capture, so
// the library first looks at the streams that it can see: its own, and the blocking ones.
#pragma once

namespace serrate::cuda {

// Non-blocking streams of the current context.
void* create_stream();
void destroy_stream(void* stream);
// The same, where nobody could hear of a failure.
void discard_stream(void* stream) noexcept;

// Begins a capture on one of those, at a moment when no thread waits for a device.
enum class Capture { kRelaxed, kThreadLocal };
void begin_capture(void* stream, Capture mode);

// Waits for all the work of the primary context, which is current, and of its green contexts. Returns false if a
// capture forbids that.
bool wait_for_device() noexcept;

// Calls free(address) after such a wait for device `index`. During a capture, that is left to a later call of this or
// of release_overdue().
void release_after_device(int index, void* address, void (*free)(void*) noexcept) noexcept;
void release_overdue(int index) noexcept;

}  // namespace serrate::cuda
