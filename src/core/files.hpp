// Files that several processes share. Failures are Errors that name the path.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace serrate {

// Tells one state of a file from another.
struct FileVersion {
  uint64_t device = 0, inode = 0, links = 0;
  int64_t bytes = 0;
  int64_t written = 0, changed = 0;  // In nanoseconds. `cp -p` sets the first back, but nothing sets the second.

  bool operator==(const FileVersion&) const = default;
};

// Throws unless the path still names that file, in that state.
void require_version(const std::string& path, const FileVersion& version);

// A large file, read in parts. It is never mapped: a mapping whose file shrinks raises SIGBUS.
class InputFile {
 public:
  explicit InputFile(std::string path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  const std::string& path() const { return path_; }
  // Both as it was opened.
  const FileVersion& version() const { return version_; }
  size_t size() const { return static_cast<size_t>(version_.bytes); }

  void read(size_t offset, size_t bytes, void* to) const;
  // Call it after the last read. Throws if the file was written meanwhile; it may have been renamed or deleted.
  void require_unchanged() const;
  // Both of those, for the whole file.
  std::string read_all() const;

 private:
  std::string path_;
  int descriptor_ = -1;
  FileVersion version_;
};

inline constexpr std::string_view kLfsSignature = "version https://git-lfs";
// Throws if these are the contents of a Git LFS pointer, and not of the file that it stands for.
void refuse_lfs_pointer(std::string_view contents, const std::string& name);

// Nothing if there is no such file.
std::optional<std::string> read_file(const std::string& path);

// Replaces a file's text, which is empty if the file is missing, by `change` of it. Readers see the old text or the
// new, and writers take turns under a lock on PATH.lock. If anything throws, the file stays as it was.
void update_file(const std::string& path, const std::function<std::string(const std::string&)>& change);

// Writes a file, and makes its folders, unless it is there already. Readers see all of it or nothing.
void write_new_file(const std::string& path, const std::string& text);

}  // namespace serrate
