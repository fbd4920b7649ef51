// A CUDA run-time with no device behind it. Its memory is the host's, and its kernels do nothing.
#pragma once

#include <cstdint>

// A CUcontext points at one of these, and a cudaStream_t at a MockStream. A test may make its own.
struct MockContext {
  int device = 0;
  bool is_green = false;
};

struct MockStream {
  MockContext* context = nullptr;
  bool is_capturing = false;
};

struct MockCuda {
  // The machine.
  int driver_version = 13000;
  int compute_capability = 90;
  int devices = 1;
  MockContext primary[2] = {{0}, {1}};
  bool has_unseen_capture = false;  // On a stream that the library does not know.

  // Of the calls that make something: memory, a stream, an event, a graph, or a launch.
  int64_t requests = 0;
  int64_t first_refused = INT64_MAX;
  int64_t last_refused = INT64_MAX;

  MockContext* current = nullptr;
  MockContext* worked_in = nullptr;  // By the latest kernel, copy or fill.
  bool is_busy = false;              // Nothing has waited since then.

  int64_t device_waits = 0;
  int64_t graph_launches = 0;
  int64_t live = 0;  // What was made and not destroyed.

  // Mistakes.
  int64_t bad_frees = 0;        // Of what was never made, or destroyed already.
  int64_t early_frees = 0;      // While the device was busy.
  int64_t wrong_contexts = 0;   // A call with none current, or a stream, event or pinned block made in a green one.
  int64_t ruined_captures = 0;  // By a wait for the device.
};

// Only the library that is built over the mock has this entry.
extern "C" [[gnu::weak]] MockCuda* serrate_mock_cuda();
