// The weights of a folder: model.safetensors, or the shards that model.safetensors.index.json names.
#pragma once

#include <deque>
#include <map>

#include "core/files.hpp"
#include "graph/ir/constant.hpp"

namespace serrate::graph::huggingface {

bool has_safetensors(const std::string& folder);

class Safetensors {
 public:
  // Reads the headers.
  explicit Safetensors(std::string folder);

  // Some rows of a tensor, which must have this shape.
  struct Part {
    std::string name;
    Integers shape;
  };

  bool contains(const std::string& name) const { return entries_.contains(name); }
  // The parts, one below the other, in the float type that they are stored in.
  Constant read(const std::vector<Part>& parts) const;
  // Call it after the last read.
  void require_unchanged() const;

 private:
  struct Entry {
    const InputFile* file;
    std::string dtype;
    Integers shape;
    uint64_t offset, bytes;
  };

  void add_file(const std::string& path);
  const Entry& find(const Part& part) const;

  std::string folder_;
  std::deque<InputFile> files_;
  std::map<std::string, Entry> entries_;
};

}  // namespace serrate::graph::huggingface
