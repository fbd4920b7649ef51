// The files of a model: mapping them, keeping to its folder, and naming what is not ONNX.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace serrate::graph::onnx {

// Bytes, and a share of what holds them.
struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;
};

Bytes map_file(const std::string& path);

// What the bytes are, as in "a safetensors file", if that is a known format other than ONNX; else null.
const char* foreign_format(std::string_view bytes);

// The files that hold a model's external data. Each is mapped once, however its path is spelt.
class ExternalFiles {
 public:
  // An empty path stands for a model that has no folder.
  explicit ExternalFiles(std::string model_path) : model_path_(std::move(model_path)) {}
  const Bytes& open(const std::string& location);

 private:
  std::string model_path_;
  std::map<std::string, Bytes> mapped_;
};

}  // namespace serrate::graph::onnx
