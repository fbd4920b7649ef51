package serrate

import (
	"unsafe"

	"serrate/internal/native"
)

// scratch holds the host tensors of one call on texts. They are in C's heap, because a struct may not take Go's memory
// to C. They need no context and no stream, so calls share nothing.
type scratch []unsafe.Pointer

func (s *scratch) free() {
	for _, memory := range *s {
		native.Free(memory)
	}
}

// hostTensor makes a row-major tensor whose elements are not set. Its sizes are those of slices, and so are valid.
func hostTensor[T Element](s *scratch, shape ...int) (native.Tensor, []T) {
	raw, bytes, _ := denseLayout(dtypeOf[T](), shape)
	memory := native.Allocate(bytes)
	*s = append(*s, memory)
	raw.Address, raw.DeviceType = int64(uintptr(memory)), int32(CPU)
	return raw, elementsOf[T](raw)
}

// join lays the texts end to end.
func (s *scratch) join(texts ...string) native.Tensor {
	size := 0
	for _, text := range texts {
		size += len(text)
	}
	raw, rest := hostTensor[byte](s, size)
	for _, text := range texts {
		rest = rest[copy(rest, text):]
	}
	return raw
}

func (s *scratch) pack(texts []string) (bytes, offsets native.Tensor) {
	offsets, ends := hostTensor[int64](s, len(texts)+1)
	ends[0] = 0
	for i, text := range texts {
		ends[i+1] = ends[i] + int64(len(text))
	}
	return s.join(texts...), offsets
}

// elementsOf is the memory of a row-major tensor on the host.
func elementsOf[T Element](raw native.Tensor) []T {
	return unsafe.Slice((*T)(pointerTo(raw.Address)), (&Tensor{raw: raw}).Len())
}
