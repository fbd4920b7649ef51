package native

// #include <stdlib.h>
import "C"
import "unsafe"

// Allocate takes memory from C's heap. As with Go's, running out of it ends the program.
func Allocate(bytes int64) unsafe.Pointer { return C.malloc(C.size_t(bytes)) }

// Free gives back what Allocate took.
func Free(memory unsafe.Pointer) { C.free(memory) }
