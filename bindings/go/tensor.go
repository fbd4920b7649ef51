package serrate

import (
	"fmt"
	"sync/atomic"

	"serrate/internal/native"
)

// Tensor is an array on a device, with up to 8 axes. It either owns its memory or is a view of a tensor that does.
type Tensor struct {
	memory       *memory
	raw          native.Tensor
	isView       bool
	isViewClosed atomic.Bool
}

func newTensor(s *Stream, b buffer, raw native.Tensor) *Tensor {
	raw.Address, raw.DeviceType, raw.DeviceIndex = b.address, int32(s.device.info.Type), int32(s.device.info.Index)
	return &Tensor{memory: newMemory(s, b), raw: raw}
}

// Empty makes a row-major tensor whose elements are not set.
func (s *Stream) Empty(dtype DType, shape ...int) (*Tensor, error) {
	c := s.begin()
	defer c.end()
	t := c.empty(dtype, shape)
	return t, c.err
}

// Zeros makes a row-major tensor of zeros.
func (s *Stream) Zeros(dtype DType, shape ...int) (*Tensor, error) {
	c := s.begin()
	defer c.end()
	t := c.empty(dtype, shape)
	return result(t, c.clear(t))
}

// WrapMemory describes row-major memory on the stream's device that other code owns, without a copy. The memory must
// not be Go's, and must outlive the tensor and the work on it.
func (s *Stream) WrapMemory(address uintptr, dtype DType, shape ...int) (*Tensor, error) {
	c := s.begin()
	defer c.end()
	raw, bytes, err := denseLayout(dtype, shape)
	if c.fail(err) != nil {
		return nil, c.err
	}
	if (address == 0 && bytes > 0) || address%uintptr(dtype.Size()) != 0 {
		return nil, failure(ErrInvalidArgument, "address is %#x; it must be memory aligned for %v", address, dtype)
	}
	return newTensor(s, buffer{address: int64(address), bytes: bytes}, raw), nil
}

// Close frees the tensor's memory once the work on it has finished, and so closes its views too. Closing a view, which
// is never needed, affects no other tensor. The error is always nil.
func (t *Tensor) Close() error {
	if t != nil && t.isView {
		t.isViewClosed.Store(true)
	} else if t != nil && t.memory != nil {
		t.memory.close()
	}
	return nil
}

// DType returns the type of the elements.
func (t *Tensor) DType() DType { return DType(t.layout().Dtype) }

// Rank returns the number of axes.
func (t *Tensor) Rank() int { return int(t.layout().Rank) }

// Shape returns the size of each axis.
func (t *Tensor) Shape() []int { return convert(t.layout().Shape[:t.Rank()], toInt) }

// Strides returns each axis's step, in elements.
func (t *Tensor) Strides() []int { return convert(t.layout().Strides[:t.Rank()], toInt) }

// Size returns the size of an axis, or 0 if there is no such axis. Axis -1 is the last.
func (t *Tensor) Size(axis int) int {
	index, err := t.axisIndex(axis)
	if err != nil {
		return 0
	}
	return int(t.raw.Shape[index])
}

// Len returns the number of elements.
func (t *Tensor) Len() int {
	elements := 1
	for _, size := range t.layout().Shape[:t.Rank()] {
		elements *= int(size)
	}
	return elements
}

// IsContiguous tells whether the elements are in row-major order with no gaps.
func (t *Tensor) IsContiguous() bool {
	expected := int64(1)
	for axis := t.Rank() - 1; axis >= 0; axis-- {
		if t.raw.Shape[axis] > 1 && t.raw.Strides[axis] != expected {
			return t.Len() == 0
		}
		expected *= t.raw.Shape[axis]
	}
	return true
}

// Address returns the first element's address on its device, for other native code. It is valid until the tensor is
// closed or collected.
func (t *Tensor) Address() uintptr { return uintptr(t.layout().Address) }

func (t *Tensor) String() string { return fmt.Sprint(t.DType(), t.Shape()) }

// layout makes a nil tensor an absent one.
func (t *Tensor) layout() *native.Tensor {
	if t == nil {
		return &native.Tensor{}
	}
	return &t.raw
}

func (t *Tensor) axisIndex(axis int) (int, error) {
	rank := t.Rank()
	if axis < -rank || axis >= rank {
		return 0, failure(ErrInvalidArgument, "axis is %d; the tensor has shape %v", axis, t.Shape())
	}
	return (axis + rank) % rank, nil
}

func (t *Tensor) bytes() int64 { return int64(t.Len() * t.DType().Size()) }

func (t *Tensor) requireOpen() error {
	if t == nil || t.memory == nil {
		return failure(ErrInvalidArgument, "the tensor is nil or zero")
	}
	if t.isViewClosed.Load() || t.memory.life.isClosed() {
		return failure(ErrClosed, "the tensor (%v) is closed", t)
	}
	return nil
}

// acquire keeps the memory until t.memory.release.
func (t *Tensor) acquire() error {
	if t.requireOpen() == nil && t.memory.life.acquire() {
		return nil
	}
	return t.requireOpen()
}

func toInt(value int64) int { return int(value) }

func convert[From, To any](values []From, each func(From) To) []To {
	converted := make([]To, len(values))
	for i, value := range values {
		converted[i] = each(value)
	}
	return converted
}
