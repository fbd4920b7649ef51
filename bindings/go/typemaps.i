// Go's view of the headers. SWIG wraps the functions. Structs and constants are mirrored as plain Go (see generate.sh),
// so that a call crosses into C once, and not once for each field.

%include <stdint.i>
%typemap(gotype) int32_t "int32"
%typemap(gotype) int64_t "int64"

%rename("$ignore", %$isclass) "";
%rename("$ignore", %$isenumitem) "";
%rename("$ignore", %$isconstant) "";
// generate.sh turns each C_serrate_some_name into SomeName.
%rename("C_%s", %$isfunction, regexmatch$name="^serrate_") "";

// Handles, structs and results are all typed pointers. No struct holds a Go pointer, which keeps cgo's rules.
%define %go_pointer(C_TYPE, GO_TYPE)
%typemap(gotype) C_TYPE GO_TYPE
%typemap(imtype) C_TYPE GO_TYPE
%typemap(in) C_TYPE "$1 = ($1_ltype)$input;"
%typemap(out) C_TYPE "$result = $1;"
%typemap(goin) C_TYPE ""
%typemap(goout) C_TYPE ""
%enddef
%go_pointer(SWIGTYPE*, "*C_$1_basetype")
%go_pointer(SWIGTYPE**, "**C_$1_basetype")
%go_pointer(void*, "unsafe.Pointer")
%go_pointer(int32_t*, "*int32")
%go_pointer(int64_t*, "*int64")

%go_pointer(const char*, "unsafe.Pointer")
%typemap(gotype) const char* "string"
%typemap(out) const char* "$result = (void*)$1;"
%typemap(goin) const char* %{ $result = unsafe.Pointer(&append([]byte($input), 0)[0]) %}
%typemap(goout) const char* %{ $result = C.GoString((*C.char)($input)) %}
%typemap(freearg) const char* ""

// A stream may be a small integer, which Go's collector does not allow in a pointer.
%go_pointer(void** stream, "*uintptr")
%go_pointer(void* stream, "uintptr")

// The size is Go's, because the installed header may be newer than these wrappers.
%typemap(goin) SWIGTYPE* args, SWIGTYPE* options, SWIGTYPE* info, SWIGTYPE* statistics, SWIGTYPE* result
%{ $input.StructSize = int64(unsafe.Sizeof(*$input)); $result = $input %}
