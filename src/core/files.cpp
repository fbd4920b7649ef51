#include "core/files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <system_error>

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

 private:
  int number_;
};

template <class Call>
auto uninterrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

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

}  // namespace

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
  return text;
}

void update_file(const std::string& path, const std::function<std::string(const std::string&)>& change) {
  require(!path.empty(), "path is empty");
  change(read_file(path).value_or(""));  // No lock file is left beside something that is not ours to change.
  const std::string target = behind_links(path);
  const Descriptor lock(target + ".lock", O_RDWR | O_CREAT);
  if (!lock.is_open() || uninterrupted([&] { return flock(lock.number(), LOCK_EX); }) != 0) fail_on("write", path);
  const std::string text = change(read_file(path).value_or(""));
  const std::string temporary = target + ".partial";
  try {
    write_new(temporary, text, target);
    if (std::rename(temporary.c_str(), target.c_str()) != 0) fail_on("replace", path);
  } catch (...) {
    unlink(temporary.c_str());
    throw;
  }
}

void write_new_file(const std::string& path, const std::string& text) {
  if (access(path.c_str(), F_OK) == 0) return;
  for (size_t end = path.find('/', 1); end != std::string::npos; end = path.find('/', end + 1)) {
    mkdir(path.substr(0, end).c_str(), 0777);  // If that matters and fails, so does the write.
  }
  const std::string temporary = fmt::format("{}.{}.partial", path, gettid());
  try {
    write_new(temporary, text, path);
    if (std::rename(temporary.c_str(), path.c_str()) != 0) fail_on("write", path);
  } catch (...) {
    unlink(temporary.c_str());
    throw;
  }
}

}  // namespace serrate
