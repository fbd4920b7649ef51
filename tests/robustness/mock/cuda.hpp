// A CUDA run-time with no device behind it. Its memory is the host's, and its kernels do nothing.
#pragma once

#include <cstdint>

struct MockCuda {
  // The machine.
  int driver_version = 13000;
  int compute_capability = 90;

  // Of the calls that make something: memory, a stream, an event, a graph, or a launch.
  int64_t requests = 0;
  int64_t first_refused = INT64_MAX;
  int64_t last_refused = INT64_MAX;

  int64_t live = 0;       // What was made and not destroyed.
  int64_t bad_frees = 0;  // Of what was never made, or destroyed already.
};

// Only the library that is built over the mock has this entry.
extern "C" [[gnu::weak]] MockCuda* serrate_mock_cuda();
