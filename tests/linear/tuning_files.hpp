// Tuning files in a folder of the test's own.
#pragma once

#include <stdlib.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "serrate/tuning.h"
#include "support/harness.hpp"

namespace linear_tests {

inline const std::string kHeader = "serrate-tuning 1\n";

inline std::string entry(int n, const std::string& choice = "kernel=default time=100",
                         const std::string& device = "\"Card A\"") {
  return "device=" + device +
         " path=hopper cublaslt=130100 type=int8 out=int32 layout=rows,rows alignment=16 bias=none " +
         "activation=none m=64 k=128 n=" + std::to_string(n) + " -> " + choice + "\n";
}

class Folder {
 public:
  Folder() : path_(std::filesystem::temp_directory_path() / "serrate-test-XXXXXX") {
    REQUIRE(mkdtemp(path_.data()) != nullptr);
  }
  ~Folder() { std::filesystem::remove_all(path_); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;

  std::string path(const std::string& name) const { return path_ + "/" + name; }

  std::string write(const std::string& name, const std::string& text) const {
    std::ofstream(path(name), std::ios::binary) << text;
    return path(name);
  }

  std::string read(const std::string& name) const {
    return (std::ostringstream() << std::ifstream(path(name), std::ios::binary).rdbuf()).str();
  }

 private:
  std::string path_;
};

// A back end like `like`, with a context and so a tuning table of its own.
struct OwnContext : harness::Backend {
  explicit OwnContext(const harness::Backend& like) : Backend(like) {
    const serrate_context_options options{sizeof options, is_gpu ? SERRATE_DEVICE_CUDA : SERRATE_DEVICE_CPU, 0, 0,
                                          name == "portable"};
    harness::must(serrate_context_create(&options, &context));
  }
  ~OwnContext() { serrate_context_destroy(context); }
  OwnContext(const OwnContext&) = delete;
  OwnContext& operator=(const OwnContext&) = delete;
};

}  // namespace linear_tests
