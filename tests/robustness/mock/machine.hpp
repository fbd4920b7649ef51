// The fixture of the suites that CTest runs over the mock of CUDA.
#pragma once

#include <cstdlib>

#include "robustness/mock/cuda.hpp"
#include "support/harness.hpp"

namespace robustness {

inline doctest::skip needs_mock() { return {serrate_mock_cuda == nullptr}; }

// Each case starts with a good machine, and must give back all that it takes.
struct Machine {
  Machine() {
    mock = {};
    setenv("SERRATE_CUBLASLT", "/nowhere/libcublasLt.so", 1);
  }
  ~Machine() {
    check_left_clean();
    unsetenv("SERRATE_CUBLASLT");
  }
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;

  void check_left_clean() const {
    CHECK(mock.live == 0);
    CHECK(mock.bad_frees == 0);
    CHECK(mock.early_frees == 0);
    CHECK(mock.wrong_contexts == 0);
    CHECK(mock.ruined_captures == 0);
  }

  MockCuda& mock = *serrate_mock_cuda();
};

}  // namespace robustness
