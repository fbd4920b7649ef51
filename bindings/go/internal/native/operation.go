package native

import "unsafe"

// Operation is the name and the two entries of an operation. generate.sh declares one for each.
type Operation[Args any] struct {
	Name          string
	WorkspaceSize func(*Context, *Args, *int64) *Error
	Run           func(*Context, *Args, unsafe.Pointer, int64, uintptr) *Error
}

// Describe is DescribeOutput for this operation.
func (o Operation[Args]) Describe(args *Args, output string, openSize int64, description *Tensor) *Error {
	*(*int64)(unsafe.Pointer(args)) = int64(unsafe.Sizeof(*args)) // Every struct starts with its size.
	return DescribeOutput(o.Name, unsafe.Pointer(args), output, openSize, description)
}
