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

func bufferOf(handle *native.Buffer) buffer {
	return buffer{handle, int64(uintptr(native.BufferAddress(handle))), native.BufferSize(handle)}
}

// The memory is not reused before the work of the streams that the library knows of is done.
func (b buffer) free() { native.BufferDestroy(b.handle) }

// pointerTo is for addresses outside Go's heap only.
func pointerTo(address int64) unsafe.Pointer { return unsafe.Add(nil, address) }

// memory is the buffer under a tensor and its views.
type memory struct {
	buffer
	life       lifetime
	device     *device
	lastStream atomic.Pointer[Stream] // The one that a read must wait for.
	lock       sync.Mutex
	streams    []*Stream // Those that have used it, and may still have work.
}

func newMemory(s *Stream, b buffer) *memory {
	s.device.retain()
	m := &memory{buffer: b, device: s.device}
	m.usedOn(s)
	runtime.SetFinalizer(m, (*memory).close)
	return m
}

func (m *memory) usedOn(s *Stream) {
	if m.lastStream.Load() == s {
		return
	}
	m.lock.Lock()
	defer m.lock.Unlock()
	others := m.streams[:0]
	for _, other := range m.streams {
		if other != s && !other.isDrained() {
			others = append(others, other)
		}
	}
	m.streams = append(others, s)
	m.lastStream.Store(s)
}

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

// The library hears of the streams only now, because it must never hold one that its owner has destroyed.
func (m *memory) free() {
	runtime.SetFinalizer(m, nil)
	for _, s := range m.streams {
		if s.retainOrDrain() {
			defer s.release()
			if m.handle != nil && check(native.BufferRecordStream(m.handle, s.handle)) != nil {
				s.wait()
			}
		}
	}
	m.buffer.free()
	m.device.release()
}

// workspaces are the scratch buffers of one stream. A call has one to itself while it enqueues, and the stream's order
// makes it safe for the next call at once.
type workspaces struct {
	lock sync.Mutex
	idle []buffer
	// Kept, because a captured graph may still name them.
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
		larger, err := s.grow(taken, bytes)
		if err != nil {
			return buffer{}, err
		}
		w.outgrown = append(w.outgrown, taken)
		taken = larger
	}
	w.idle = w.idle[:last]
	return taken, nil
}

// Doubling bounds what is outgrown.
func (s *Stream) grow(outgrown buffer, bytes int64) (buffer, error) {
	if bytes < 2*outgrown.bytes {
		if doubled, err := s.allocate(2 * outgrown.bytes); err == nil {
			return doubled, nil
		}
	}
	return s.allocate(bytes)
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
