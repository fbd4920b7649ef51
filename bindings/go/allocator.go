package serrate

import "serrate/internal/native"

// AllocatorKind selects how a context pools its memory. With either kind, tensors are made and closed in stream order,
// without waiting for the device.
type AllocatorKind int32

// The kinds of allocator.
const (
	// CachingAllocator keeps freed blocks for later tensors of a similar size.
	CachingAllocator AllocatorKind = native.SERRATE_ALLOCATOR_CACHING
	// DriverAllocator is a cudaMallocAsync pool. On the CPU it keeps nothing.
	DriverAllocator AllocatorKind = native.SERRATE_ALLOCATOR_DRIVER
)

// MemoryStatistics is what a context's allocator holds, for tensors and for the streams' workspaces.
type MemoryStatistics struct {
	UsedBytes     int64 // The sizes of the live buffers, summed.
	PeakUsedBytes int64
	ReservedBytes int64 // Held from the device: live buffers, their rounding, and what is kept for reuse.
	LimitBytes    int64 // 0 if there is no limit.
	LiveBuffers   int64
	Allocations   int64 // Buffers handed out so far.
}

// MemoryStatistics describes the context's allocator.
func (ctx *Context) MemoryStatistics() (MemoryStatistics, error) {
	var raw native.AllocatorStatistics
	err := ctx.onAllocator(func(a *native.Allocator) *native.Error { return native.AllocatorDescribe(a, &raw) })
	return toMemoryStatistics(raw), err
}

func toMemoryStatistics(raw native.AllocatorStatistics) MemoryStatistics {
	return MemoryStatistics{
		raw.UsedBytes, raw.PeakUsedBytes, raw.ReservedBytes, raw.LimitBytes, raw.LiveBuffers, raw.Allocations,
	}
}

// TrimMemory gives kept memory back to the device until at most keepBytes are reserved, or none is left to give. It
// waits for the work that used that memory.
func (ctx *Context) TrimMemory(keepBytes int64) error {
	return ctx.onAllocator(func(a *native.Allocator) *native.Error { return native.AllocatorTrim(a, keepBytes) })
}

// SetMemoryLimit sets the most that live buffers may total; 0 lifts the limit. Beyond it, calls return
// [ErrOutOfMemory], and the context stays usable.
func (ctx *Context) SetMemoryLimit(bytes int64) error {
	return ctx.onAllocator(func(a *native.Allocator) *native.Error { return native.AllocatorSetLimit(a, bytes) })
}

// Unpooled is [Stream.Empty] with an allocation of its own, outside the pool's rounding, limit and statistics. It suits
// large weights and CUDA IPC. Closing it waits for the device.
func (s *Stream) Unpooled(dtype DType, shape ...int) (*Tensor, error) {
	c := s.begin()
	defer c.end()
	raw, bytes, err := denseLayout(dtype, shape)
	var handle *native.Buffer
	if c.fail(err) != nil || c.fail(check(native.BufferCreate(s.device.handle, bytes, &handle))) != nil {
		return nil, c.err
	}
	return newTensor(s, bufferOf(handle), raw), nil
}

// RecordUse declares that other code enqueues work on the tensor's Address in this stream, so that the memory is not
// reused before that work is done. This package's own calls need no such record.
func (s *Stream) RecordUse(t *Tensor) error {
	c := s.begin()
	defer c.end()
	c.useHere(t, "the tensor")
	return c.err
}

func (ctx *Context) onAllocator(entry func(*native.Allocator) *native.Error) error {
	c := ctx.begin()
	defer c.end()
	return c.do(func(*native.Context, uintptr) *native.Error { return entry(ctx.device.allocator) })
}

// allocate is where all pooled memory comes from.
func (s *Stream) allocate(bytes int64) (buffer, error) {
	var handle *native.Buffer
	if err := check(native.AllocatorAllocate(s.device.allocator, bytes, s.ownHandle, &handle)); err != nil {
		return buffer{}, err
	}
	b := bufferOf(handle)
	if s.handle != s.ownHandle {
		if err := check(native.StreamSynchronize(s.device.handle, s.ownHandle)); err != nil {
			b.free()
			return buffer{}, err
		}
	}
	return b, nil
}
