#include "core/files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <climits>
#include <cstdio>
#include <system_error>
#include <thread>
#include <utility>

#include "core/require.hpp"

namespace serrate {
namespace {

constexpr mode_t kEveryone = 0666;  // Less the umask.

[[noreturn]] void fail_on(const char* action, const std::string& path) {
  const int cause = errno;
  fail(SERRATE_ERROR_FILE, "cannot {} {}: {}", action, path, std::generic_category().message(cause));
}

class Descriptor {
 public:
  Descriptor(const std::string& path, int flags) : number_(open(path.c_str(), flags | O_CLOEXEC, kEveryone)) {}
  ~Descriptor() {
    if (is_open()) close(number_);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  bool is_open() const { return number_ >= 0; }
  int number() const { return number_; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

template <class Call>
auto uninterrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

// Closing the file would not release the lock, if a child that was forked meanwhile still has it open.
class FileLock {
 public:
  explicit FileLock(const std::string& path)
      : file_(path, O_RDWR | O_CREAT),
        is_held_(file_.is_open() && uninterrupted([&] { return flock(file_.number(), LOCK_EX); }) == 0) {}
  ~FileLock() {
    if (is_held_) flock(file_.number(), LOCK_UN);
  }

  bool is_held() const { return is_held_; }

 private:
  Descriptor file_;
  bool is_held_;
};

// A rename would replace a symbolic link rather than its target, which need not exist yet.
std::string behind_links(std::string path) {
  constexpr int kMostLinks = 40;
  char target[PATH_MAX];
  for (int link = 0; link < kMostLinks; ++link) {
    const ssize_t size = readlink(path.c_str(), target, sizeof target);
    if (size <= 0) break;
    path.resize(target[0] == '/' ? 0 : path.rfind('/') + 1);
    path.append(target, static_cast<size_t>(size));
  }
  return path;
}

void write_new(const std::string& path, std::string_view text, const std::string& replaced) {
  unlink(path.c_str());  // Left by a writer that was killed.
  const Descriptor file(path, O_WRONLY | O_CREAT | O_EXCL);
  if (!file.is_open()) fail_on("write", path);
  if (struct stat old{}; stat(replaced.c_str(), &old) == 0) fchmod(file.number(), old.st_mode & 0777);
  while (!text.empty()) {
    const ssize_t written = uninterrupted([&] { return write(file.number(), text.data(), text.size()); });
    if (written < 0) fail_on("write", path);
    text.remove_prefix(static_cast<size_t>(written));
  }
  if (fsync(file.number()) != 0) fail_on("write", path);
}

// Readers see all of `text` at `target`, or none of it. A failure to rename is one to do `action` to `path`.
void write_and_rename(const std::string& temporary, const std::string& target, std::string_view text,
                      const char* action, const std::string& path) {
  try {
    write_new(temporary, text, target);
    if (std::rename(temporary.c_str(), target.c_str()) != 0) fail_on(action, path);
  } catch (...) {
    unlink(temporary.c_str());
    throw;
  }
}

FileVersion version_of(const struct stat& status) {
  const auto nanoseconds = [](const timespec& time) {
    return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
  };
  return {status.st_dev,
          status.st_ino,
          status.st_nlink,
          status.st_size,
          nanoseconds(status.st_mtim),
          nanoseconds(status.st_ctim)};
}

// Making or dropping a name of the file moves `changed` too, but no byte.
bool has_same_bytes(FileVersion now, const FileVersion& before) {
  if (now.links != before.links) now.changed = before.changed;
  now.links = before.links;
  return now == before;
}

[[noreturn]] void fail_as_changed(const std::string& path) {
  fail(SERRATE_ERROR_FILE, "{} changed while it was read", path);
}

// A write shows in a file's times only if the clock has ticked since the one before, and only as it begins. So this
// waits out the tick, and then a write that is under way, whose lock SEEK_DATA takes.
void wait_until_writes_show(int descriptor, const FileVersion& version) {
  constexpr std::chrono::milliseconds kTwoTicks(20);
  const auto age = std::chrono::system_clock::now().time_since_epoch() - std::chrono::nanoseconds(version.changed);
  if (age > -kTwoTicks && age < kTwoTicks) std::this_thread::sleep_for(kTwoTicks - age);
  lseek(descriptor, 0, SEEK_DATA);
}

}  // namespace

void require_version(const std::string& path, const FileVersion& version) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !has_same_bytes(version_of(status), version)) fail_as_changed(path);
}

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  Descriptor file(path_, O_RDONLY | O_NONBLOCK);  // Without it, opening a named pipe would wait for a writer.
  struct stat status {};
  if (!file.is_open() || fstat(file.number(), &status) != 0) fail_on("read", path_);
  if (!S_ISREG(status.st_mode)) {
    fail(SERRATE_ERROR_FILE, "{} is {}", path_, S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  version_ = version_of(status);
  wait_until_writes_show(file.number(), version_);
  descriptor_ = file.release();
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::read(size_t offset, size_t bytes, void* to) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t size = uninterrupted([&] {
      return pread(descriptor_, static_cast<char*>(to) + done, bytes - done, static_cast<off_t>(offset + done));
    });
    if (size < 0) fail_on("read", path_);
    if (size == 0) fail_as_changed(path_);
    done += static_cast<size_t>(size);
  }
}

void InputFile::require_unchanged() const {
  struct stat status {};
  if (fstat(descriptor_, &status) != 0) fail_on("read", path_);
  if (!has_same_bytes(version_of(status), version_)) fail_as_changed(path_);
}

std::string InputFile::read_all() const {
  std::string contents(size(), 0);
  read(0, contents.size(), contents.data());
  require_unchanged();
  return contents;
}

void refuse_lfs_pointer(std::string_view contents, const std::string& name) {
  if (!contents.starts_with(kLfsSignature)) return;
  fail(SERRATE_ERROR_FILE, "{} is a Git LFS pointer; fetch the file with `git lfs pull`", name);
}

std::optional<std::string> read_file(const std::string& path) {
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);
  if (!file.is_open() && errno == ENOENT) return {};
  struct stat status {};
  if (!file.is_open() || fstat(file.number(), &status) != 0) fail_on("read", path);
  if (!S_ISREG(status.st_mode)) fail(SERRATE_ERROR_FILE, "cannot read {}: it is not a regular file", path);
  std::string text;
  char chunk[1 << 14];
  while (const ssize_t size = uninterrupted([&] { return read(file.number(), chunk, sizeof chunk); })) {
    if (size < 0) fail_on("read", path);
    text.append(chunk, static_cast<size_t>(size));
  }
  // Not by `changed`, which moves when a writer renames another file over this one.
  const FileVersion before = version_of(status);
  if (fstat(file.number(), &status) != 0) fail_on("read", path);
  if (const FileVersion now = version_of(status);
      now.written != before.written || now.bytes != before.bytes || std::ssize(text) < now.bytes) {
    fail_as_changed(path);
  }
  return text;
}

void update_file(const std::string& path, const std::function<std::string(const std::string&)>& change) {
  require(!path.empty(), "path is empty");
  change(read_file(path).value_or(""));  // No lock file is left beside something that is not ours to change.
  const std::string target = behind_links(path);
  const FileLock lock(target + ".lock");
  if (!lock.is_held()) fail_on("write", path);
  const std::string text = change(read_file(path).value_or(""));
  write_and_rename(target + ".partial", target, text, "replace", path);
}

void write_new_file(const std::string& path, const std::string& text) {
  if (access(path.c_str(), F_OK) == 0) return;
  for (size_t end = path.find('/', 1); end != std::string::npos; end = path.find('/', end + 1)) {
    mkdir(path.substr(0, end).c_str(), 0777);  // If that matters and fails, so does the write.
  }
  write_and_rename(fmt::format("{}.{}.partial", path, gettid()), path, text, "write", path);
}

}  // namespace serrate
