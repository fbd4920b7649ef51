// A float32 matrix in NumPy's format, whose number of rows is known only at the end.
#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace serrate::cli {

// It has a temporary name until finish(). The destructor removes that, and so does a signal that ends the process.
// A process has one at a time.
class NpyFile {
 public:
  NpyFile(const std::string& path, bool may_replace);
  ~NpyFile();
  NpyFile(const NpyFile&) = delete;
  NpyFile& operator=(const NpyFile&) = delete;

  // `first` counts values. Several threads may call it, in any order.
  void write(int64_t first, std::span<const float> values) const;
  void finish(int64_t rows, int64_t columns);

 private:
  void write_bytes(int64_t offset, std::span<const std::byte> bytes) const;
  void require_free_name() const;
  [[noreturn]] void fail_to_write() const;

  std::string name_, target_, temporary_;
  bool may_replace_;
  int descriptor_ = -1;
};

}  // namespace serrate::cli
