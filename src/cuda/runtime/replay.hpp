// CUDA graphs and pinned memory, for models. No CUDA header is needed to call these.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace serrate::cuda {

// The work that `enqueue` puts on `stream`, which is not run, as a graph. Null if the capture fails, as it does when
// another thread waits for the whole device meanwhile.
std::shared_ptr<void> capture_graph(void* stream, const std::function<void()>& enqueue);
void launch_graph(void* graph, void* stream);

// Host memory that the device sees at the same address. Wait for the work that uses it before letting it go.
std::shared_ptr<void> allocate_mapped(int64_t bytes);
// Whether a copy engine can reach this host memory. Otherwise the driver stages each copy, on one thread.
bool is_pinned(const void* address);
// Copies to the host, and waits only if that memory is not pinned.
void enqueue_download(void* destination, const void* source, int64_t bytes, void* stream);

void wait_for_event(void* event);

}  // namespace serrate::cuda
