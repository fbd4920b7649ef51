package serrate

import (
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"serrate/internal/native"
)

// buffer is a range of device memory. Its handle is nil if the memory is somebody else's.
type buffer struct {
	handle  *native.Buffer
	address int64
	bytes   int64
}

// allocate is where all of this package's device memory comes from.
func (s *Stream) allocate(bytes int64) (buffer, error) {
	var handle *native.Buffer
	if err := check(native.BufferCreate(s.device.handle, bytes, &handle)); err != nil {
		return buffer{}, err
	}
	return buffer{handle, int64(uintptr(native.BufferAddress(handle))), native.BufferSize(handle)}, nil
}

// The library keeps the memory until the work enqueued so far has finished.
func (b buffer) free() { native.BufferDestroy(b.handle) }

// pointerTo is for addresses outside Go's heap only.
func pointerTo(address int64) unsafe.Pointer { return unsafe.Add(nil, address) }

// memory is the buffer under a tensor and its views.
type memory struct {
	buffer
	life       lifetime
	device     *device
	lastStream atomic.Pointer[Stream] // The one that a read must wait for.
}

func newMemory(s *Stream, b buffer) *memory {
	s.device.retain()
	m := &memory{buffer: b, device: s.device}
	m.usedOn(s)
	runtime.SetFinalizer(m, (*memory).close)
	return m
}

func (m *memory) usedOn(s *Stream) { m.lastStream.Store(s) }

func (m *memory) close() {
	if m.life.close() {
		m.free()
	}
}

func (m *memory) release() {
	if m.life.release() {
		m.free()
	}
}

func (m *memory) free() {
	runtime.SetFinalizer(m, nil)
	m.buffer.free()
	m.device.release()
}

// workspaces are the scratch buffers of one stream. A call has one to itself while it enqueues, and the stream's order
// makes it safe for the next call at once.
type workspaces struct {
	lock sync.Mutex
	idle []buffer
	// Kept, because freeing would wait for the device, and a captured graph may still name them.
	outgrown []buffer
}

func (s *Stream) takeWorkspace(bytes int64) (buffer, error) {
	w := &s.workspaces
	w.lock.Lock()
	defer w.lock.Unlock()
	if len(w.idle) == 0 {
		return s.allocate(bytes)
	}
	last := len(w.idle) - 1
	taken := w.idle[last]
	if taken.bytes < bytes {
		if bytes < 2*taken.bytes {
			bytes = 2 * taken.bytes
		}
		larger, err := s.allocate(bytes)
		if err != nil {
			return buffer{}, err
		}
		w.outgrown = append(w.outgrown, taken)
		taken = larger
	}
	w.idle = w.idle[:last]
	return taken, nil
}

func (w *workspaces) giveBack(b buffer) {
	w.lock.Lock()
	defer w.lock.Unlock()
	w.idle = append(w.idle, b)
}

func (w *workspaces) free() {
	for _, b := range append(w.idle, w.outgrown...) {
		b.free()
	}
}
