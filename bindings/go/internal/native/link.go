// Package native is the C ABI, name for name. All of it but this file and host.go is written by generate.sh.
package native

// #cgo pkg-config: serrate
import "C"

//go:generate ../../generate.sh
