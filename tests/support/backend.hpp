// The back ends under test: cpu, hopper and portable.
#pragma once

#include <string>
#include <vector>

#include "support/verdict.hpp"

namespace harness {

struct Backend {
  std::string name;
  serrate_context* context = nullptr;
  void* stream = nullptr;  // Non-blocking on a GPU, so work that strays to another stream races and shows.
  bool is_gpu = false;
};

// Those that this machine has, or else those listed in SERRATE_TEST_BACKENDS ("cpu,hopper,portable"). A listed back
// end that is missing fails the run.
const std::vector<Backend>& backends();
std::vector<Backend> gpu_backends();

// While one exists, its thread's back ends have the same contexts as every other's, and streams of their own.
class OwnStreams {
 public:
  OwnStreams();
  ~OwnStreams();
  OwnStreams(const OwnStreams&) = delete;
  OwnStreams& operator=(const OwnStreams&) = delete;

 private:
  std::vector<Backend> backends_;
};

// TEST_CASE("..." * needs_gpu()) is reported as skipped when no GPU back end is under test.
doctest::skip needs_gpu();

// Waits for the back end's stream, and returns the error or the fault that its work met.
Outcome finish(const Backend& backend);

// The integer in an environment variable, or `otherwise`.
int64_t setting(const char* name, int64_t otherwise);

}  // namespace harness
