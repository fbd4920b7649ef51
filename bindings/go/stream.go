package serrate

import (
	"runtime"

	"serrate/internal/native"
)

// Stream is a queue of work on a device, which runs in order. On the CPU each call returns when its work is done, and
// calls from different goroutines run side by side.
type Stream struct {
	life       lifetime
	device     *device
	handle     uintptr
	ownsHandle bool
	workspaces workspaces
	drained    chan struct{} // Closed once the stream is, and its work has finished.
}

func newStream(d *device, handle uintptr, ownsHandle bool) *Stream {
	d.retain()
	s := &Stream{device: d, handle: handle, ownsHandle: ownsHandle, drained: make(chan struct{})}
	// In a goroutine of its own, since it waits for the GPU, and all finalizers share one.
	runtime.SetFinalizer(s, func(s *Stream) { go s.close() })
	return s
}

// Device describes the stream's device.
func (s *Stream) Device() DeviceInfo { return s.device.info }

// Handle returns the cudaStream_t, for other CUDA code. It is valid until Close, and 0 on the CPU.
func (s *Stream) Handle() uintptr { return s.handle }

// Synchronize waits for the work enqueued so far, and returns any fault that the device has found.
func (s *Stream) Synchronize() error {
	c := s.begin()
	defer c.end()
	return c.synchronize()
}

// Close waits like Synchronize, and frees the stream and its workspaces. Calls that are running finish first.
func (s *Stream) Close() error {
	if s == nil || s.device == nil {
		return nil
	}
	c := s.begin()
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

// Nobody is left to hear of a failure here, and CUDA repeats a lasting one to the next call.
func (s *Stream) free() {
	native.ErrorDestroy(native.StreamSynchronize(s.device.handle, s.handle))
	close(s.drained)
	s.workspaces.free()
	if s.ownsHandle {
		native.ErrorDestroy(native.StreamDestroy(s.device.handle, s.handle))
	}
	s.device.release()
}
