#include "api/boundary.hpp"

using namespace serrate;

int32_t serrate_version(void) { return SERRATE_VERSION; }

serrate_error* serrate_cuda_describe(serrate_cuda_info* info) {
  return guarded(__func__, [&] { write_versioned(info, "info", describe_cuda()); });
}

serrate_error* serrate_device_describe(int32_t device_type, int32_t device_index, serrate_device_info* info) {
  return guarded(__func__, [&] { write_versioned(info, "info", describe_device(device_type, device_index)); });
}

serrate_error* serrate_context_create(const serrate_context_options* options, serrate_context** context) {
  return guarded(__func__, [&] {
    serrate_context*& result = deref(context, "context");
    result = nullptr;
    result = new serrate_context{
        open_context(options == nullptr ? serrate_context_options{} : read_versioned(options, "options"))};
  });
}

void serrate_context_destroy(serrate_context* context) { delete context; }

serrate_error* serrate_context_describe(serrate_context* context, serrate_device_info* info) {
  return guarded(__func__, [&] { write_versioned(info, "info", deref(context, "context").shared->device); });
}

serrate_error* serrate_context_poll_error(serrate_context* context) {
  return guarded(__func__, [&] {
    if (const Fault fault = take_fault(*deref(context, "context").shared)) throw_fault(fault);
  });
}

serrate_error* serrate_status_error(const void* status) {
  return guarded(__func__, [&] {
    Fault fault;
    static_assert(sizeof fault == SERRATE_STATUS_SIZE * sizeof(int64_t));
    std::memcpy(static_cast<void*>(&fault), &deref(static_cast<const char*>(status), "status"), sizeof fault);
    if (fault) throw_fault(fault);
  });
}
