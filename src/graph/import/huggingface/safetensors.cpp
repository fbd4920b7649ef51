#include "graph/import/huggingface/safetensors.hpp"

#include <set>

#include "core/require.hpp"
#include "core/settings.hpp"
#include "graph/import/folder.hpp"
#include "graph/ir/excerpt.hpp"

namespace serrate::graph::huggingface {
namespace {

constexpr const char *kWhole = "/model.safetensors", *kIndex = "/model.safetensors.index.json";
constexpr uint64_t kMostHeaderBytes = 16 << 20;
constexpr size_t kMostShards = 512;

DType stored_type(std::string_view name) {
  return name == "F32"    ? DType::kFloat32
         : name == "F16"  ? DType::kFloat16
         : name == "BF16" ? DType::kBFloat16
                          : DType::kNone;
}

// A file starts with the size of its JSON header, in 64 bits.
std::string read_header(const InputFile& file) {
  uint64_t bytes = 0;
  if (file.size() >= sizeof bytes) file.read(0, sizeof bytes, &bytes);
  if (std::string_view(reinterpret_cast<const char*>(&bytes), sizeof bytes) == "version ") {
    fail(SERRATE_ERROR_FILE, "{} is a Git LFS pointer; fetch the file with `git lfs pull`", file.path());
  }
  if (bytes == 0 || bytes > file.size() - sizeof bytes) {
    fail(SERRATE_ERROR_FILE, "{} is cut short, or is no safetensors file: it has {} bytes, and its header claims {}",
         file.path(), file.size(), bytes);
  }
  require_supported(bytes <= kMostHeaderBytes, "{} has a header of {} bytes; the limit is {} MiB", file.path(), bytes,
                    kMostHeaderBytes >> 20);
  std::string header(bytes, 0);
  file.read(sizeof bytes, bytes, header.data());
  return header;
}

}  // namespace

bool has_safetensors(const std::string& folder) { return is_present(folder + kWhole) || is_present(folder + kIndex); }

Safetensors::Safetensors(std::string folder) : folder_(std::move(folder)) {
  if (!has_safetensors(folder_)) {
    const bool has_pickle =
        is_present(folder_ + "/pytorch_model.bin") || is_present(folder_ + "/pytorch_model.bin.index.json");
    fail(SERRATE_ERROR_FILE, "{} has no model.safetensors{}", folder_,
         has_pickle
             ? "; pytorch_model.bin is a pickle, which serrate never reads. Save the model again with transformers"
             : "");
  }
  if (is_present(folder_ + kWhole)) {
    add_file(folder_ + kWhole);
    return;
  }
  const std::string index = folder_ + kIndex;
  std::set<std::string> shards;
  Setting::read(index, [&](const Setting& file) {
    const Setting map = file["weight_map"];
    map.for_each_member([&](const std::string&, const Setting& shard) { shards.insert(shard.text()); });
    if (shards.size() > kMostShards) map.refuse(fmt::format("names over {} shards, the limit", kMostShards));
  });
  std::set<std::string> paths;  // A file is read once, however its name is spelt.
  for (const std::string& shard : shards) paths.insert(find_beside(index, shard, index + ": the shard"));
  for (const std::string& path : paths) add_file(path);
}

void Safetensors::add_file(const std::string& path) {
  const InputFile& file = files_.emplace_back(path);
  const std::string header = read_header(file);
  const uint64_t start = sizeof(uint64_t) + header.size(), room = file.size() - start;
  uint64_t total = 0;
  Setting::parse(header, "the header of " + path, [&](const Setting& tensors) {
    tensors.for_each_member([&](const std::string& name, const Setting& tensor) {
      if (name == "__metadata__") return;
      const Setting range = tensor["data_offsets"];
      const uint64_t begin = range.item(0).wide_count(), end = range.item(1).wide_count();
      if (begin > end || end > room) {
        range.reject(
            fmt::format("is {} to {}, and the file has {} bytes of data; it may be cut short", begin, end, room));
      }
      // Otherwise a small file could stand for any amount of weights.
      if ((total += end - begin) > room) range.reject("overlaps those of another tensor");
      Entry entry{&file, tensor["dtype"].text(), {}, start + begin, end - begin};
      tensor["shape"].for_each_item([&](const Setting& size) { entry.shape.push_back(size.count()); });
      if (!entries_.emplace(name, std::move(entry)).second) tensor.reject("is in another shard too");
    });
  });
}

const Safetensors::Entry& Safetensors::find(const Part& part) const {
  const auto found = entries_.find(part.name);
  if (found == entries_.end()) fail(SERRATE_ERROR_FILE, "{} lacks the weight '{}'", folder_, part.name);
  const Entry& entry = found->second;
  const DType dtype = stored_type(entry.dtype);
  require_supported(dtype != DType::kNone, "{}: the weight '{}' is {}; it must be F32, F16 or BF16", entry.file->path(),
                    part.name, excerpt(entry.dtype));
  if (entry.shape != part.shape) {
    fail(SERRATE_ERROR_FILE, "{}: the weight '{}' has the shape {}; the configuration needs {}", entry.file->path(),
         part.name, excerpt(text_of(to_shape(entry.shape))), text_of(to_shape(part.shape)));
  }
  if (static_cast<uint64_t>(count_elements(part.shape) * size_of(dtype)) != entry.bytes) {
    fail(SERRATE_ERROR_FILE, "{}: the weight '{}' has {} bytes, which do not fit its type and shape",
         entry.file->path(), part.name, entry.bytes);
  }
  return entry;
}

Constant Safetensors::read(const std::vector<Part>& parts) const {
  const std::string& dtype = find(parts[0]).dtype;
  Integers shape = parts[0].shape;
  shape[0] = 0;
  for (const Part& part : parts) {
    require_supported(find(part).dtype == dtype, "{}: the weights '{}' and '{}' must be of one type", folder_,
                      parts[0].name, part.name);
    shape[0] += part.shape[0];
  }
  Constant stacked(stored_type(dtype), shape);
  const int64_t row_bytes = stacked.bytes() / shape[0];
  auto* to = static_cast<char*>(stacked.mutable_data());
  for (const Part& part : parts) {
    const Entry& entry = find(part);
    entry.file->read(entry.offset, part.shape[0] * row_bytes, to);
    to += part.shape[0] * row_bytes;
  }
  return stacked;
}

void Safetensors::require_unchanged() const {
  for (const InputFile& file : files_) {
    // One file that was replaced is still whole, but other shards may be its successor's.
    files_.size() > 1 ? require_version(file.path(), file.version()) : file.require_unchanged();
  }
}

}  // namespace serrate::graph::huggingface
