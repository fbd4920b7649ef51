#include "graph/import/folder.hpp"

#include <algorithm>
#include <filesystem>

#include "core/require.hpp"

namespace serrate::graph {
namespace {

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

bool is_present(const std::string& path) {
  std::error_code error;
  return std::filesystem::exists(std::filesystem::symlink_status(path, error));
}

std::string find_beside(const std::string& model, const std::string& location, const std::string& what) {
  require(!climbs_out(location), "{} '{}' leaves the model's folder", what, location);
  const Path given = Path(model).parent_path() / location, path = resolved(given), root = folder_of(model);
  const bool is_below = std::ranges::mismatch(root, path).in1 == root.end();
  require(is_below || path.parent_path() == resolved(model).parent_path() || is_cached_with(given, model),
          "{} '{}' leaves the model's folder through a link", what, location);
  return path;
}

}  // namespace serrate::graph
