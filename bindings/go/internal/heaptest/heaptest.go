// Package heaptest lets tests, which cannot use cgo themselves, see the C heap.
package heaptest

// #include <malloc.h>
import "C"

// BytesInUse is what malloc has handed out and not got back.
func BytesInUse() int {
	heap := C.mallinfo2()
	return int(heap.uordblks + heap.hblkhd)
}
