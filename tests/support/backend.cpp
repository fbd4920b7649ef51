#include "support/backend.hpp"

#include <cstdlib>
#include <stdexcept>

#include "serrate/memory.h"

namespace harness {
namespace {

int32_t gpu_path() {
  serrate_device_info info{};
  info.struct_size = sizeof info;
  return succeeds(serrate_device_describe(SERRATE_DEVICE_CUDA, 0, &info)) ? info.path : int32_t{SERRATE_PATH_NONE};
}

std::string list_backends() {
  const char* listed = std::getenv("SERRATE_TEST_BACKENDS");
  if (listed != nullptr && *listed != '\0') return listed;
  const int32_t path = gpu_path();
  if (path == SERRATE_PATH_NONE) return "cpu";
  return path == SERRATE_PATH_HOPPER ? "cpu,hopper,portable" : "cpu,portable";
}

const std::string& backend_list() {
  static const std::string list = list_backends();
  return list;
}

int32_t path_named(const std::string& name) {
  if (name == "cpu") return SERRATE_PATH_CPU;
  if (name == "portable") return SERRATE_PATH_PORTABLE;
  if (name == "hopper") return SERRATE_PATH_HOPPER;
  throw std::runtime_error("SERRATE_TEST_BACKENDS lists \"" + name + "\"; the back ends are cpu, hopper and portable");
}

Backend open_backend(const std::string& name) {
  const int32_t path = path_named(name);
  Backend backend{.name = name, .is_gpu = path != SERRATE_PATH_CPU};
  serrate_context_options options{};
  options.struct_size = sizeof options;
  options.device_type = backend.is_gpu ? SERRATE_DEVICE_CUDA : SERRATE_DEVICE_CPU;
  options.force_portable = path == SERRATE_PATH_PORTABLE ? 1 : 0;
  if (const Verdict opened = succeeds(serrate_context_create(&options, &backend.context)); !opened) {
    throw std::runtime_error("the " + name + " back end is missing: " + opened.problem);
  }
  serrate_device_info info{};
  info.struct_size = sizeof info;
  must(serrate_context_describe(backend.context, &info));
  if (info.path != path) throw std::runtime_error(text("%s does not run the %s back end", info.name, name.c_str()));
  must(serrate_stream_create(backend.context, &backend.stream));
  return backend;
}

std::vector<Backend> open_backends() {
  std::vector<Backend> opened;
  const std::string list = backend_list() + ",";
  for (size_t begin = 0; begin < list.size(); begin = list.find(',', begin) + 1) {
    opened.push_back(open_backend(list.substr(begin, list.find(',', begin) - begin)));
  }
  return opened;
}

thread_local const std::vector<Backend>* own_backends = nullptr;

}  // namespace

OwnStreams::OwnStreams() : backends_(backends()) {
  for (Backend& backend : backends_) must(serrate_stream_create(backend.context, &backend.stream));
  own_backends = &backends_;
}

OwnStreams::~OwnStreams() {
  own_backends = nullptr;
  for (const Backend& backend : backends_) {
    CHECK(succeeds(serrate_stream_synchronize(backend.context, backend.stream)));
    CHECK(succeeds(serrate_stream_destroy(backend.context, backend.stream)));
  }
}

const std::vector<Backend>& backends() {
  if (own_backends != nullptr) return *own_backends;
  static const auto& opened = *new std::vector<Backend>(open_backends());  // Contexts last as long as the process.
  return opened;
}

std::vector<Backend> gpu_backends() {
  std::vector<Backend> gpus = backends();
  std::erase_if(gpus, [](const Backend& backend) { return !backend.is_gpu; });
  return gpus;
}

doctest::skip needs_gpu() { return {backend_list() == "cpu"}; }

Outcome finish(const Backend& backend) {
  Outcome waited = serrate_stream_synchronize(backend.context, backend.stream);
  return waited.code != SERRATE_OK ? waited : serrate_context_poll_error(backend.context);
}

int64_t setting(const char* name, int64_t otherwise) {
  const char* value = std::getenv(name);
  return value == nullptr || *value == '\0' ? otherwise : std::stoll(value);
}

}  // namespace harness
