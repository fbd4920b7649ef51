package serrate

import "serrate/internal/native"

// DType is the type of a tensor's elements.
type DType int32

// The element types.
const (
	noDType  DType = native.SERRATE_DTYPE_NONE
	Float32  DType = native.SERRATE_DTYPE_FLOAT32
	Float16  DType = native.SERRATE_DTYPE_FLOAT16
	BFloat16 DType = native.SERRATE_DTYPE_BFLOAT16
	Float64  DType = native.SERRATE_DTYPE_FLOAT64
	Int32    DType = native.SERRATE_DTYPE_INT32
	Int64    DType = native.SERRATE_DTYPE_INT64
	Bool     DType = native.SERRATE_DTYPE_BOOL
	Int8     DType = native.SERRATE_DTYPE_INT8
	Uint8    DType = native.SERRATE_DTYPE_UINT8

	Float8E4M3 DType = native.SERRATE_DTYPE_FLOAT8_E4M3 // For a [KVCache], attention and quantized products.
)

var dtypeNames = map[DType]string{
	Float32: "float32", Float16: "float16", BFloat16: "bfloat16", Float64: "float64", Int32: "int32", Int64: "int64",
	Bool: "bool", Int8: "int8", Uint8: "uint8", Float8E4M3: "float8_e4m3",
}

func (d DType) String() string { return nameOf(dtypeNames, d) }

// Size returns the bytes in one element, or 0 if d is no element type.
func (d DType) Size() int {
	switch d {
	case Float64, Int64:
		return 8
	case Float32, Int32:
		return 4
	case Float16, BFloat16:
		return 2
	case Bool, Int8, Uint8, Float8E4M3:
		return 1
	}
	return 0
}

// F8 holds the bits of an element of type [Float8E4M3].
type F8 uint8

// Element is the Go type of a tensor's elements.
type Element interface {
	float32 | F16 | BF16 | float64 | int32 | int64 | bool | int8 | uint8 | F8
}

func dtypeOf[T Element]() DType {
	switch any((*T)(nil)).(type) {
	case *float32:
		return Float32
	case *F16:
		return Float16
	case *BF16:
		return BFloat16
	case *float64:
		return Float64
	case *int32:
		return Int32
	case *int64:
		return Int64
	case *bool:
		return Bool
	case *int8:
		return Int8
	case *F8:
		return Float8E4M3
	}
	return Uint8
}
