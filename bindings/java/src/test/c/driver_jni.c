/* The native methods of the tests' CudaDriver class. */
#include <jni.h>

#include "../../../../go/internal/cudatest/driver.h"

#define UNUSED __attribute__((unused))
#define METHOD(name, ...) \
  JNIEXPORT jlong JNICALL Java_serrate_CudaDriver_##name(UNUSED JNIEnv* env, UNUSED jclass type, __VA_ARGS__)

METHOD(stall, jlong stream) { return stall(stream); }
METHOD(resume, UNUSED jlong stream) { return resume(); }
METHOD(beginCapture, jlong stream) { return begin_capture(stream); }
METHOD(endCapture, jlong stream) { return end_capture(stream); }
METHOD(launchOnce, jlong graph, jlong stream) { return launch_once(graph, stream); }
