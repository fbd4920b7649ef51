package serrate

import (
	"runtime"

	"serrate/internal/native"
)

// Stream is a queue of work on a device, which runs in order. On the CPU each call returns when its work is done, and
// calls from different goroutines run side by side.
type Stream struct {
	life   lifetime
	device *device
	handle uintptr
	// The same, unless handle is wrapped. Then it is a stream that stands in for it at the allocator, and stays idle.
	ownHandle  uintptr
	workspaces workspaces
	drained    chan struct{} // Closed once the stream is, and its work has finished.
}

func newStream(d *device) (*Stream, error) {
	var handle uintptr
	if err := check(native.StreamCreate(d.handle, &handle)); err != nil {
		return nil, err
	}
	d.retain()
	s := &Stream{device: d, handle: handle, ownHandle: handle, drained: make(chan struct{})}
	// In a goroutine of its own, since it waits for the GPU, and all finalizers share one.
	runtime.SetFinalizer(s, func(s *Stream) { go s.close() })
	return s, nil
}

// streamPerThread is the handle of cudaStreamPerThread.
const streamPerThread = 2

// WrapStream enqueues on a cudaStream_t of the caller's, which must stay valid until the result is closed.
// cudaStreamPerThread is refused.
func (ctx *Context) WrapStream(handle uintptr) (*Stream, error) {
	if handle == streamPerThread {
		return nil, failure(ErrInvalidArgument, "handle is cudaStreamPerThread, which is another stream on each OS "+
			"thread, and goroutines move between threads; wrap a stream from cudaStreamCreate")
	}
	s, err := ctx.NewStream()
	if err == nil {
		s.handle = handle
	}
	return s, err
}

// Device describes the stream's device.
func (s *Stream) Device() DeviceInfo { return s.device.info }

// Handle returns the cudaStream_t, for other CUDA code. It is valid until Close, and 0 on the CPU.
func (s *Stream) Handle() uintptr { return s.handle }

// Synchronize waits for the work enqueued so far, and returns any fault that the device has found.
func (s *Stream) Synchronize() error {
	c := s.enter()
	defer c.end()
	return c.synchronize()
}

// Close waits like Synchronize, and frees the stream and its workspaces. Calls that are running finish first.
func (s *Stream) Close() error {
	if s == nil || s.device == nil {
		return nil
	}
	c := s.enter()
	defer c.end()
	if c.stream == nil {
		return nil
	}
	runtime.SetFinalizer(s, nil)
	s.close()
	return c.synchronize()
}

func (s *Stream) close() {
	if s.life.close() {
		s.free()
	}
}

func (s *Stream) release() {
	if s.life.release() {
		s.free()
	}
}

// retainOrDrain keeps the stream until release, or else waits until its work has finished.
func (s *Stream) retainOrDrain() (isRetained bool) {
	if s.life.retain() {
		return true
	}
	<-s.drained
	return false
}

func (s *Stream) isDrained() bool {
	select {
	case <-s.drained:
		return true
	default:
		return false
	}
}

// wait is for when nobody is left to hear of a failure. CUDA repeats a lasting one to the next call.
func (s *Stream) wait() { native.ErrorDestroy(native.StreamSynchronize(s.device.handle, s.handle)) }

func (s *Stream) free() {
	s.wait()
	close(s.drained)
	s.workspaces.free()
	native.ErrorDestroy(native.StreamDestroy(s.device.handle, s.ownHandle))
	s.device.release()
}
