// Java's view of the headers. Everything generated is private to the package serrate.

%apply int { int32_t };
%apply long long { int64_t };
%javaconst(1);

%rename("%(lowercamelcase)s", %$isfunction) "";
%rename("%(camelcase)s", %$isclass) "";
%rename("%(lowercamelcase)s", %$isvariable) "";

%pragma(java) moduleclassmodifiers="final class"
%pragma(java) jniclassclassmodifiers="final class"
%pragma(java) jniclasscode=%{
  static {
    NativeLibraries.load();
  }
%}

// A struct is freed by try-with-resources.
%typemap(javaclassmodifiers) SWIGTYPE "final class"
%typemap(javainterfaces) SWIGTYPE "AutoCloseable"
%typemap(javafinalize) SWIGTYPE ""
%typemap(javacode) SWIGTYPE %{
  @Override
  public void close() {
    delete();
  }
%}

%define %java_type(C_TYPE, JNI_TYPE, JAVA_TYPE)
%typemap(jni) C_TYPE JNI_TYPE
%typemap(jtype) C_TYPE JAVA_TYPE
%typemap(jstype) C_TYPE JAVA_TYPE
%typemap(javain) C_TYPE "$javainput"
%typemap(javaout) C_TYPE { return $jnicall; }
%enddef

// Handles, addresses and streams are numbers.
%java_type(SWIGTYPE*, "jlong", "long")
%typemap(in) SWIGTYPE* "$1 = ($1_ltype)(intptr_t)$input;"
%typemap(out) SWIGTYPE* "$result = (jlong)(intptr_t)$1;"

// A versioned struct is passed as its class, and gets its size on the way.
%define %java_struct(NAME)
%typemap(jstype) SWIGTYPE* NAME "$javaclassname"
%typemap(javain) SWIGTYPE* NAME "$javaclassname.getCPtr($javainput)"
%typemap(check) SWIGTYPE* NAME "if ($1 != NULL) $1->struct_size = sizeof *$1;"
%enddef
%java_struct(args)
%java_struct(options)
%java_struct(info)
%java_struct(statistics)
%java_struct(result)

// A result comes back in an array of one element.
%define %java_result(C_TYPE)
%java_type(C_TYPE, "jlongArray", "long[]")
%typemap(in) C_TYPE ($*1_ltype value = 0) "$1 = &value;"
%typemap(argout) C_TYPE {
  const jlong number = (jlong)(intptr_t)*$1;
  (*jenv)->SetLongArrayRegion(jenv, $input, 0, 1, &number);
}
%enddef
%java_result(SWIGTYPE**)
%java_result(int64_t*)

// Text crosses as UTF-8 bytes, since JNI's own encoding differs beyond U+FFFF.
%typemap(jni) const char* "jbyteArray"
%typemap(jtype) const char* "byte[]"
%typemap(javain) const char* "CText.encode($javainput)"
%typemap(javaout) const char* { return CText.decode($jnicall); }
%typemap(in) const char* "$1 = (char*)(*jenv)->GetByteArrayElements(jenv, $input, NULL);"
%typemap(freearg) const char* "if ($1 != NULL) (*jenv)->ReleaseByteArrayElements(jenv, $input, (jbyte*)$1, JNI_ABORT);"
%typemap(out) const char* {
  const jsize length = (jsize)strlen($1);
  $result = (*jenv)->NewByteArray(jenv, length);
  if ($result != NULL) (*jenv)->SetByteArrayRegion(jenv, $result, 0, length, (const jbyte*)$1);
}

// A returned error is thrown.
%typemap(jstype) serrate_error* "void"
%typemap(javaout) serrate_error* { SerrateException.check($jnicall); }
%typemap(jstype) serrate_error* error "long"

// A tensor is its fields in order, as numbers; null is an absent tensor. See Layout.describe().
%{
enum { TENSOR_FIELDS = 5 + 2 * SERRATE_MAX_RANK };

static serrate_tensor read_tensor(JNIEnv* jenv, jlongArray array, jsize index) {
  jlong fields[TENSOR_FIELDS];
  (*jenv)->GetLongArrayRegion(jenv, array, index * TENSOR_FIELDS, TENSOR_FIELDS, fields);
  serrate_tensor tensor = {fields[0], (int32_t)fields[1], (int32_t)fields[2], (int32_t)fields[3], (int32_t)fields[4]};
  memcpy(tensor.shape, fields + 5, sizeof tensor.shape);
  memcpy(tensor.strides, fields + 5 + SERRATE_MAX_RANK, sizeof tensor.strides);
  return tensor;
}

static void write_tensor(JNIEnv* jenv, jlongArray array, jsize index, const serrate_tensor* tensor) {
  jlong fields[TENSOR_FIELDS] = {tensor->address, tensor->dtype, tensor->device_type, tensor->device_index, tensor->rank};
  memcpy(fields + 5, tensor->shape, sizeof tensor->shape);
  memcpy(fields + 5 + SERRATE_MAX_RANK, tensor->strides, sizeof tensor->strides);
  (*jenv)->SetLongArrayRegion(jenv, array, index * TENSOR_FIELDS, TENSOR_FIELDS, fields);
}
%}
%ignore serrate_tensor;
%java_type(serrate_tensor*, "jlongArray", "long[]")
%typemap(in) serrate_tensor* (serrate_tensor tensor = {0}) {
  if ($input != NULL) tensor = read_tensor(jenv, $input, 0);
  $1 = &tensor;
}
%typemap(argout) serrate_tensor* description "write_tensor(jenv, $input, 0, $1);"
// An array of tensors and its count are their fields, end to end.
%define %java_tensors(ARRAY, COUNT)
%typemap(in) (ARRAY, int64_t COUNT) {
  $2 = (*jenv)->GetArrayLength(jenv, $input) / TENSOR_FIELDS;
  $1 = calloc($2 + 1, sizeof *$1); // The library refuses a null array.
  for (jsize i = 0; $1 != NULL && i < $2; ++i) $1[i] = read_tensor(jenv, $input, i);
}
%typemap(freearg) (ARRAY, int64_t COUNT) "free($1);"
%enddef
%java_tensors(const serrate_tensor* inputs, input_count)
%java_tensors(const serrate_tensor* outputs, output_count)
%java_tensors(serrate_tensor* descriptions, description_count)
%typemap(argout) (serrate_tensor* descriptions, int64_t description_count)
  "for (jsize i = 0; i < $2; ++i) write_tensor(jenv, $input, i, &$1[i]);"
%typemap(out) serrate_tensor* "(void)$1;"

%java_type(void* direct_buffer, "jobject", "java.nio.ByteBuffer")
%typemap(in) void* direct_buffer "$1 = (*jenv)->GetDirectBufferAddress(jenv, $input);"
%java_type(jobject, "jobject", "java.nio.ByteBuffer")
%typemap(in, numinputs=0) JNIEnv* environment "$1 = jenv;"
%inline %{
static void* address_of(void* direct_buffer) { return direct_buffer; }

// For Scratch.java: a direct buffer's own memory would be freed only by the collector.
static void* allocate_host(int64_t bytes) { return malloc(bytes + 1); }
static void free_host(void* address) { free(address); }
static jobject buffer_at(JNIEnv* environment, void* address, int64_t bytes) {
  return (*environment)->NewDirectByteBuffer(environment, address, bytes);
}
%}

// An operation's struct crosses as its bytes. See Struct.java.
%java_type(const void* operation_args, "jbyteArray", "byte[]")
%typemap(in) const void* operation_args = const char*;
%typemap(freearg) const void* operation_args = const char*;
%{
#include "operations.h"
%}
const Operation* find_operation(const char* name);
%inline %{
static int32_t args_bytes(const Operation* operation) { return operation->args_bytes; }
static int32_t field_count(const Operation* operation) {
  int32_t count = 0;
  while (operation->fields[count].name != NULL) ++count;
  return count;
}
static const char* field_name(const Operation* operation, int32_t index) { return operation->fields[index].name; }
static int32_t field_offset(const Operation* operation, int32_t index) { return operation->fields[index].offset; }
// As Java's descriptors spell types: D, J or I.
static char field_type(const Operation* operation, int32_t index) {
  const FieldType type = operation->fields[index].type;
  return type == kDoubleField ? 'D' : type == kInt64Field ? 'J' : 'I';
}

static serrate_error* size_workspace(const Operation* operation, serrate_context* context, const void* operation_args,
                                     int64_t* bytes) {
  return operation->workspace_size(context, operation_args, bytes);
}
static serrate_error* run_operation(const Operation* operation, serrate_context* context, const void* operation_args,
                                    void* workspace, int64_t bytes, void* stream) {
  return operation->run(context, operation_args, workspace, bytes, stream);
}
%}
