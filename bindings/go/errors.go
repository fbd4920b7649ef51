package serrate

import (
	"fmt"

	"serrate/internal/native"
)

// Code is the kind of an [Error]. Test for one with errors.Is.
type Code int32

// The kinds of error.
const (
	// ErrClosed means that a context, stream or tensor was used after Close.
	ErrClosed Code = -1
	// ErrInvalidArgument means that the call breaks a documented rule.
	ErrInvalidArgument Code = native.SERRATE_ERROR_INVALID_ARGUMENT
	// ErrUnsupported means that the call makes sense, but is beyond a limit of the library.
	ErrUnsupported Code = native.SERRATE_ERROR_UNSUPPORTED
	// ErrOutOfMemory means that the host or the device has too little free memory.
	ErrOutOfMemory Code = native.SERRATE_ERROR_OUT_OF_MEMORY
	// ErrUnavailable means that a device, its driver or a library that the call needs is missing.
	ErrUnavailable Code = native.SERRATE_ERROR_UNAVAILABLE
	// ErrDevice means that CUDA reported a failure.
	ErrDevice Code = native.SERRATE_ERROR_DEVICE
	// ErrFault means that a tensor holds a bad offset, length or index. On a GPU it may come from an earlier call.
	ErrFault Code = native.SERRATE_ERROR_FAULT
	// ErrFile means that a file is unreadable, unwritable or damaged.
	ErrFile Code = native.SERRATE_ERROR_FILE
	// ErrInternal means a bug in the library.
	ErrInternal Code = native.SERRATE_ERROR_INTERNAL
	// ErrCancelled means that the context.Context of a model's call was done before the call was.
	ErrCancelled Code = native.SERRATE_ERROR_CANCELLED
)

var codeNames = map[Code]string{
	ErrClosed: "closed", ErrInvalidArgument: "invalid argument", ErrUnsupported: "unsupported",
	ErrOutOfMemory: "out of memory", ErrUnavailable: "unavailable", ErrDevice: "device failure", ErrFault: "fault",
	ErrFile: "bad file", ErrInternal: "internal error", ErrCancelled: "cancelled",
}

func (c Code) Error() string { return nameOf(codeNames, c) }

// Error is the type of every error that this package returns.
type Error struct {
	Code    Code
	Message string // Names the argument, the value found and the rule.
	// RefusedLayout is the C name of the operation's tensor whose strides or alignment were refused, or "". A contiguous
	// tensor in its place cures that.
	RefusedLayout string
}

func (e *Error) Error() string { return e.Message }

// Unwrap returns the code.
func (e *Error) Unwrap() error { return e.Code }

func failure(code Code, format string, values ...any) error {
	return &Error{Code: code, Message: "serrate: " + fmt.Sprintf(format, values...)}
}

// check takes over the result of a C entry.
func check(result *native.Error) error {
	if result == nil {
		return nil
	}
	defer native.ErrorDestroy(result)
	return &Error{Code(native.ErrorCode(result)), native.ErrorMessage(result), native.ErrorRefusedLayout(result)}
}

func nameOf[T ~int32](names map[T]string, value T) string {
	if name, known := names[value]; known {
		return name
	}
	return fmt.Sprintf("%T(%d)", value, int32(value))
}
