#include "graph/import/onnx/files.hpp"

#include <algorithm>
#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "core/require.hpp"
#include "graph/import/folder.hpp"
#include "graph/import/onnx/source.hpp"

namespace serrate::graph::onnx {
namespace {

using namespace std::string_view_literals;

constexpr const char* kLfsPointer = "a Git LFS pointer that stands for the real file; run `git lfs pull` to fetch that";

struct Signature {
  size_t offset;
  std::string_view bytes;
  const char* format;
};

constexpr Signature kSignatures[] = {
    {0, kLfsSignature, kLfsPointer},
    {0, "PK\x03\x04", "a ZIP archive, such as a PyTorch checkpoint"},
    {0, "GGUF", "a GGUF file"},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model"},
    {0, "\x93NUMPY", "a NumPy array"},
    {0, "\x1f\x8b", "a gzip archive"},
    {257, "ustar", "a tar archive"},
    {4, "ORTM", "a model in ONNX Runtime's own format"},
    {4, "TFL3", "a TensorFlow Lite model"},
    {4, "\0\0\0\0{"sv, "a safetensors file"},
    {0, "\x80\x02", "a Python pickle"},
    {0, "\x80\x03", "a Python pickle"},
    {0, "\x80\x04", "a Python pickle"},
    {0, "\x80\x05", "a Python pickle"},
    {0, "<", "HTML or XML, such as a download's error page"},
    {0, "{", "JSON"},
    {0, "ir_version:", "ONNX as text, where the binary form is needed"},
};

}  // namespace

bool ModelBytes::holds(Extent extent) const {
  return extent.offset >= window_offset_ && extent.offset + extent.size <= window_offset_ + window_.size();
}

void ModelBytes::copy(Extent extent, void* to) const {
  if (!holds(extent)) return file_->read(extent.offset, extent.size, to);
  std::copy_n(window_.data() + (extent.offset - window_offset_), extent.size, static_cast<char*>(to));
}

std::string_view ModelBytes::peek(Extent extent) {
  constexpr size_t kWindowBytes = 4096;
  if (!holds(extent)) {
    window_ = {};
    buffer_.resize(std::min(kWindowBytes, size_ - extent.offset));
    file_->read(extent.offset, buffer_.size(), buffer_.data());
    window_ = buffer_;
    window_offset_ = extent.offset;
  }
  return window_.substr(extent.offset - window_offset_, extent.size);
}

ModelBytes::Split ModelBytes::split(Extent message, uint32_t tag) {
  constexpr size_t kMostHeaderBytes = 2 * size_t{protozero::max_varint_length};
  constexpr auto kDelimited = static_cast<uint64_t>(protozero::pbf_wire_type::length_delimited);
  Split split;
  std::vector<Extent> kept{{message.offset, 0}};
  size_t kept_bytes = 0;
  for (size_t at = message.offset, end = at + message.size; at < end;) {
    const std::string_view header = peek({at, std::min(kMostHeaderBytes, end - at)});
    const char *next = header.data(), *last = next + header.size();
    protozero::pbf_reader field(next, header.size());
    field.next();
    const uint64_t key = protozero::decode_varint(&next, last);
    uint64_t size = 0;
    if (field.wire_type() == protozero::pbf_wire_type::length_delimited) {
      size = protozero::decode_varint(&next, last);
    } else {
      field.skip();
      next = last - field.length();
    }
    const size_t start = at + (next - header.data());
    if (size > end - start) throw protozero::end_of_buffer_exception();
    if (key == (tag << 3 | kDelimited)) {
      require_supported(split.left.size() < kMaxNodes, "it has more than {} weights, the limit", kMaxNodes);
      split.left.push_back({start, size});
      kept.push_back({start + size, 0});
    } else {
      kept.back().size += start + size - at;
      kept_bytes += start + size - at;
    }
    at = start + size;
  }
  split.rest.resize(kept_bytes);
  char* to = split.rest.data();
  for (const Extent& part : kept) {
    copy(part, to);
    to += part.size;
  }
  return split;
}

const char* ModelBytes::foreign_format() {
  constexpr size_t kMostSignatureBytes = 512;
  if (size_ == 0) return "empty";
  const std::string_view bytes = peek({0, std::min(size_, kMostSignatureBytes)});
  for (const Signature& signature : kSignatures) {
    if (bytes.size() > signature.offset && bytes.substr(signature.offset).starts_with(signature.bytes)) {
      return signature.format;
    }
  }
  return nullptr;
}

const InputFile& ExternalFiles::open(const std::string& location) {
  if (file_ && location == location_) return *file_;
  require(!model_path_.empty(), "it is kept in the file '{}', so the model must be loaded by its path", location);
  require(!location.empty(), "its external data has no location");
  const std::string path = find_beside(model_path_, location, "its external data path");
  const InputFile& file = file_.emplace(path);
  location_ = location;
  versions_.emplace(path, file.version());
  std::string start(std::min(file.size(), kLfsSignature.size()), 0);
  file.read(0, start.size(), start.data());
  require(start != kLfsSignature, "its external data file '{}' is {}", location, kLfsPointer);
  return file;
}

void ExternalFiles::require_unchanged(const InputFile& model) const {
  // A model that was replaced is still whole, but the data may be its successor's.
  if (!versions_.empty()) require_version(model.path(), model.version());
  for (const auto& [path, version] : versions_) require_version(path, version);
}

}  // namespace serrate::graph::onnx
