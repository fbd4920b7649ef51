package serrate

import "serrate/internal/native"

// The library's limit on a tensor's elements. Staying under it rules out overflow.
const maxElements = 1 << 56

// Reshape returns a view of a contiguous tensor with another shape.
func (t *Tensor) Reshape(shape ...int) (*Tensor, error) {
	if err := t.requireContiguous("the tensor"); err != nil {
		return nil, err
	}
	raw, bytes, err := denseLayout(t.DType(), shape)
	if err != nil {
		return nil, err
	}
	if bytes != t.bytes() {
		return nil, failure(ErrInvalidArgument, "shape is %v; it must have the %d elements of %v", shape, t.Len(), t)
	}
	return t.Strided(0, shape, convert(raw.Strides[:raw.Rank], toInt))
}

// Narrow returns a view of length entries along an axis, from start on.
func (t *Tensor) Narrow(axis, start, length int) (*Tensor, error) {
	index, err := t.axisIndex(axis)
	if err != nil {
		return nil, err
	}
	if start < 0 || length < 0 || start > t.Size(axis)-length {
		return nil, failure(ErrInvalidArgument, "start is %d and length is %d; axis %d has size %d", start, length, axis,
			t.Size(axis))
	}
	strides := t.Strides()
	shape := t.Shape()
	shape[index] = length
	return t.Strided(start*strides[index], shape, strides)
}

// Select returns a view of one entry along an axis, without that axis.
func (t *Tensor) Select(axis, entry int) (*Tensor, error) {
	slice, err := t.Narrow(axis, entry, 1)
	if err != nil {
		return nil, err
	}
	index, _ := t.axisIndex(axis)
	shape, strides := t.Shape(), t.Strides()
	return slice.Strided(0, append(shape[:index], shape[index+1:]...), append(strides[:index], strides[index+1:]...))
}

// Transpose returns a view with two axes exchanged.
func (t *Tensor) Transpose(axis, other int) (*Tensor, error) {
	a, err := t.axisIndex(axis)
	if err != nil {
		return nil, err
	}
	b, err := t.axisIndex(other)
	if err != nil {
		return nil, err
	}
	shape, strides := t.Shape(), t.Strides()
	shape[a], shape[b], strides[a], strides[b] = shape[b], shape[a], strides[b], strides[a]
	return t.Strided(0, shape, strides)
}

// Strided returns any view that lies within the tensor's memory. It starts offset elements after the tensor does.
// Strides count elements, and 0 repeats an input along its axis.
func (t *Tensor) Strided(offset int, shape, strides []int) (*Tensor, error) {
	if err := t.requireOpen(); err != nil {
		return nil, err
	}
	raw, bytes, err := denseLayout(t.DType(), shape)
	if err != nil {
		return nil, err
	}
	if len(strides) != len(shape) {
		return nil, failure(ErrInvalidArgument, "strides is %v; it needs one entry for each of %v", strides, shape)
	}
	element := int64(t.DType().Size())
	room := (t.memory.address + t.memory.bytes - t.raw.Address) / element
	if bytes == 0 {
		offset = 0
	} else if !fitsWithin(int(room), offset, shape, strides) {
		return nil, failure(ErrInvalidArgument,
			"offset is %d, shape %v and strides %v; none may be negative, and the view must end within %d elements",
			offset, shape, strides, room)
	}
	for axis, stride := range strides {
		raw.Strides[axis] = int64(stride)
	}
	raw.Address, raw.DeviceType, raw.DeviceIndex = t.raw.Address+int64(offset)*element, t.raw.DeviceType, t.raw.DeviceIndex
	return &Tensor{memory: t.memory, raw: raw, isView: true}, nil
}

func fitsWithin(room, offset int, shape, strides []int) bool {
	if offset < 0 || offset >= room {
		return false
	}
	spare := room - offset - 1
	for axis, stride := range strides {
		steps := shape[axis] - 1
		if stride < 0 || (steps > 0 && stride > spare/steps) {
			return false
		}
		spare -= steps * stride
	}
	return true
}

func (t *Tensor) requireContiguous(name string) error {
	if err := t.requireOpen(); err != nil || t.IsContiguous() {
		return err
	}
	return failure(ErrUnsupported, "%s has shape %v and strides %v; it must be contiguous", name, t.Shape(), t.Strides())
}

// denseLayout describes a row-major tensor that has no address yet.
func denseLayout(dtype DType, shape []int) (raw native.Tensor, bytes int64, err error) {
	if dtype.Size() == 0 {
		return raw, 0, failure(ErrInvalidArgument, "dtype is %d, which is no element type", int32(dtype))
	}
	if len(shape) > native.SERRATE_MAX_RANK {
		return raw, 0, failure(ErrUnsupported, "shape is %v; the limit is %d axes", shape, native.SERRATE_MAX_RANK)
	}
	raw.Dtype, raw.Rank = int32(dtype), int32(len(shape))
	stride, elements := int64(1), int64(1)
	for axis := len(shape) - 1; axis >= 0; axis-- {
		size := int64(shape[axis])
		if size < 0 || size > (maxElements-1)/stride {
			return raw, 0, failure(ErrInvalidArgument,
				"shape is %v; sizes must not be negative, and must make fewer than 2^56 elements", shape)
		}
		raw.Shape[axis], raw.Strides[axis] = size, stride
		elements *= size
		if size > 0 {
			stride *= size
		}
	}
	return raw, elements * int64(dtype.Size()), nil
}
