// Package cudatest lets tests stall a stream and capture a graph. A test file cannot use cgo itself.
package cudatest

// #cgo LDFLAGS: -ldl
// #include "driver.h"
import "C"

import "runtime"

// Stall runs enqueue while the stream is held up, and tells whether it returned without waiting for the stream.
func Stall(stream uintptr, enqueue func()) bool {
	require(C.stall(C.intptr_t(stream)) == 0, "stall the stream")
	enqueue()
	return C.resume() != 0
}

// Replay captures what enqueue puts on the stream, calls between, and launches the graph.
func Replay(stream uintptr, enqueue, between func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	require(C.begin_capture(C.intptr_t(stream)) == 0, "begin a capture")
	enqueue()
	graph := C.end_capture(C.intptr_t(stream))
	require(graph != 0, "end the capture")
	between()
	require(C.launch_once(graph, C.intptr_t(stream)) == 0, "launch the graph")
}

func require(succeeded bool, action string) {
	if !succeeded {
		panic("CUDA failed to " + action)
	}
}
