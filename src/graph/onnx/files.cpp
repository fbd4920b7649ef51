#include "graph/onnx/files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "core/require.hpp"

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

[[noreturn]] void fail_to_open(const std::string& path, int code) {
  fail(SERRATE_ERROR_FILE, "cannot read {}: {}", path, std::generic_category().message(code));
}

std::string resolved(const std::string& path) {
  const std::unique_ptr<char, decltype(&std::free)> real(realpath(path.c_str(), nullptr), &std::free);
  if (real == nullptr) fail_to_open(path, errno);
  return real.get();
}

// With its last slash, or empty.
std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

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

Bytes map_file(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) fail_to_open(path, errno);
  struct stat status = {};
  const bool regular = fstat(file, &status) == 0 && S_ISREG(status.st_mode);
  const size_t size = regular ? status.st_size : 0;
  void* address = size == 0 ? nullptr : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  const int cause = errno;
  close(file);
  if (!regular) fail(SERRATE_ERROR_FILE, "{} is {}", path, S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  if (address == MAP_FAILED) fail_to_open(path, cause);
  if (size == 0) return {};
  return {{static_cast<const char*>(address), size}, {address, [size](void* start) { munmap(start, size); }}};
}

const char* foreign_format(std::string_view bytes) {
  if (bytes.empty()) return "empty";
  for (const Signature& signature : kSignatures) {
    if (bytes.size() > signature.offset && bytes.substr(signature.offset).starts_with(signature.bytes)) {
      return signature.format;
    }
  }
  return nullptr;
}

const Bytes& ExternalFiles::open(const std::string& location) {
  require(!model_path_.empty(), "it is kept in the file '{}', so the model must be loaded by its path", location);
  require(!location.empty(), "its external data has no location");
  require(!climbs_out(location), "its external data path '{}' leaves the model's folder", location);
  const std::string folder = folder_of(model_path_), path = resolved(folder + location);
  // A download cache links both the model and its data into one folder of blobs.
  const std::string root = resolved(folder + ".");
  const bool is_inside =
      root == "/" || path.starts_with(root + "/") || folder_of(path) == folder_of(resolved(model_path_));
  require(is_inside, "its external data path '{}' leaves the model's folder through a link", location);
  if (const auto found = mapped_.find(path); found != mapped_.end()) return found->second;
  Bytes bytes = map_file(path);
  require(!bytes.view.starts_with(kLfsSignature), "its external data file '{}' is {}", location, kLfsPointer);
  return mapped_[path] = std::move(bytes);
}

}  // namespace serrate::graph::onnx
