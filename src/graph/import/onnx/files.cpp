#include "graph/import/onnx/files.hpp"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <protozero/pbf_reader.hpp>

#include "core/require.hpp"
#include "graph/import/onnx/source.hpp"

namespace serrate::graph::onnx {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kLfsSignature = "version https://git-lfs";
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

using Path = std::filesystem::path;

Path resolved(const Path& path) {
  std::error_code error;
  Path real = std::filesystem::canonical(path, error);
  if (error) fail(SERRATE_ERROR_FILE, "cannot read {}: {}", path.native(), error.message());
  return real;
}

Path folder_of(const Path& path) { return resolved(path.parent_path() / "."); }

// The folder of what a link points to, which may be another link; of any other file, its own.
Path linked_folder(const Path& path) {
  std::error_code is_no_link;
  return folder_of(path.parent_path() / std::filesystem::read_symlink(path, is_no_link));
}

// A store of blobs may sort them into folders by the first two digits of their hashes.
Path store_of(const Path& folder) {
  const bool is_shard = folder.filename().native().size() == 2 && folder.parent_path().filename() == "blobs";
  return is_shard ? folder.parent_path() : folder;
}

// Hugging Face's cache links each file of a repository into REPOSITORY/blobs. An entry there is the file itself, or a
// link into the store blobs/XX that all repositories share.
bool is_cached_with(const Path& data, const Path& model) {
  const Path own = store_of(linked_folder(model)), found = store_of(resolved(data).parent_path());
  const bool is_shared = own.filename() == "blobs" && found == own.parent_path().parent_path() / "blobs";
  return store_of(linked_folder(data)) == own && (found == own || is_shared);
}

// Whether a path leaves its folder by its spelling alone.
bool climbs_out(std::string_view path) {
  if (path.starts_with('/')) return true;
  int depth = 0;
  for (size_t start = 0; start <= path.size() && depth >= 0;) {
    const size_t end = std::min(path.find('/', start), path.size());
    const std::string_view part = path.substr(start, end - start);
    depth += part == ".." ? -1 : static_cast<int>(!part.empty() && part != ".");
    start = end + 1;
  }
  return depth < 0;
}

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
  require(!climbs_out(location), "its external data path '{}' leaves the model's folder", location);
  const Path given = Path(model_path_).parent_path() / location, path = resolved(given), root = folder_of(model_path_);
  const bool is_below = std::ranges::mismatch(root, path).in1 == root.end();
  require(is_below || path.parent_path() == resolved(model_path_).parent_path() || is_cached_with(given, model_path_),
          "its external data path '{}' leaves the model's folder through a link", location);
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
