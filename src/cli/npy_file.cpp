#include "npy_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <random>
#include <stdexcept>
#include <utility>

#include "escaped.hpp"

namespace serrate::cli {
namespace {

constexpr int64_t kHeaderBytes = 128;

std::atomic<const char*> unfinished_path = nullptr;

void remove_and_end(int signal) {
  if (const char* path = unfinished_path) unlink(path);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void handle_signals() {
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXCPU}) {
    if (std::signal(signal, remove_and_end) == SIG_IGN) std::signal(signal, SIG_IGN);  // As under nohup.
  }
  std::signal(SIGXFSZ, SIG_IGN);  // The write fails instead.
}

}  // namespace

NpyFile::NpyFile(const std::string& path, bool may_replace)
    : name_(escaped(path)), target_(path), may_replace_(may_replace) {
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) fail_to_write();
  if (exists && !S_ISREG(old.st_mode)) {
    throw std::runtime_error(fmt::format("cannot write {}: it is not a regular file", name_));
  }
  require_free_name();
  if (exists) target_ = std::filesystem::canonical(path);  // A rename would replace a link rather than its file.
  temporary_ = std::filesystem::path(target_).replace_filename(
      fmt::format("serrate-{}-{:08x}.partial", getpid(), std::random_device()()));
  unfinished_path = temporary_.c_str();
  handle_signals();
  descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) {
    unfinished_path = nullptr;
    fail_to_write();
  }
  if (exists) fchmod(descriptor_, old.st_mode & 0777);
}

NpyFile::~NpyFile() {
  if (descriptor_ >= 0) close(descriptor_);
  unlink(temporary_.c_str());
  unfinished_path = nullptr;
}

void NpyFile::write(int64_t first, std::span<const float> values) const {
  const int64_t offset = kHeaderBytes + first * int64_t{sizeof(float)};
  write_bytes(offset, std::as_bytes(values));
  // The disk starts now, so that finish() has little to wait for.
  sync_file_range(descriptor_, offset, static_cast<off_t>(values.size_bytes()), SYNC_FILE_RANGE_WRITE);
}

void NpyFile::finish(int64_t rows, int64_t columns) {
  // The format's name, its version, and the length of the text that follows.
  std::string header = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, kHeaderBytes - 10, 0};
  header += fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, columns);
  header.resize(kHeaderBytes, ' ');
  header.back() = '\n';
  write_bytes(0, std::as_bytes(std::span(header)));
  if (fsync(descriptor_) != 0 || close(std::exchange(descriptor_, -1)) != 0) fail_to_write();
  if (renameat2(AT_FDCWD, temporary_.c_str(), AT_FDCWD, target_.c_str(), RENAME_NOREPLACE) == 0) return;
  // The name is taken, or the file system lacks that flag.
  require_free_name();
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail_to_write();
}

void NpyFile::write_bytes(int64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (written < 0) fail_to_write();
    bytes = bytes.subspan(written);
    offset += written;
  }
}

void NpyFile::require_free_name() const {
  if (struct stat old{}; !may_replace_ && lstat(target_.c_str(), &old) == 0) {
    throw std::runtime_error(fmt::format("{} exists; --force replaces it, and --output names another file", name_));
  }
}

void NpyFile::fail_to_write() const {
  const char* reason = std::strerror(errno);
  throw std::runtime_error(fmt::format("cannot write {}: {}", name_, reason));
}

}  // namespace serrate::cli
