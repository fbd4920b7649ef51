// The files of a model: reading them, keeping to its folder, and naming what is not ONNX.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/files.hpp"

namespace serrate::graph::onnx {

struct Extent {
  size_t offset = 0, size = 0;
};

// A model's bytes, in a file or in the caller's memory.
class ModelBytes {
 public:
  explicit ModelBytes(const InputFile& file) : file_(&file), size_(file.size()) {}
  explicit ModelBytes(std::string_view bytes) : window_(bytes), size_(bytes.size()) {}

  size_t size() const { return size_; }
  void copy(Extent extent, void* to) const;
  // A few bytes, which are good until the next call.
  std::string_view peek(Extent extent);

  // A protobuf message, whose length-delimited fields of one tag are left where they are. That is how weights go
  // from the file to their own memory, with no copy of the whole file.
  struct Split {
    std::vector<Extent> left;
    std::string rest;
  };
  Split split(Extent message, uint32_t tag);

  // What the bytes are, as in "a safetensors file", if that is a known format other than ONNX; else null.
  const char* foreign_format();

 private:
  bool holds(Extent extent) const;

  const InputFile* file_ = nullptr;
  std::string buffer_;
  std::string_view window_;  // The bytes from window_offset_ on that are in memory.
  size_t window_offset_ = 0, size_;
};

// The files that hold a model's external data. One is open at a time, since a model may have one for each weight.
class ExternalFiles {
 public:
  // An empty path stands for a model that has no folder.
  explicit ExternalFiles(std::string model_path) : model_path_(std::move(model_path)) {}

  // Good until the next call. Its path is the same, however the location is spelt.
  const InputFile& open(const std::string& location);
  // Throws if any of them, or the model beside them, has been written or replaced.
  void require_unchanged(const InputFile& model) const;

 private:
  std::string model_path_, location_;
  std::optional<InputFile> file_;
  std::map<std::string, FileVersion> versions_;
};

}  // namespace serrate::graph::onnx
