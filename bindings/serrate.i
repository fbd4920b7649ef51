// The one interface over the public headers. Each language adds its typemaps, and nothing per operation.
%module native

%{
#include "serrate/serrate.h"
%}

#if defined(SWIGPYTHON)
%include "python/typemaps.i"
#elif defined(SWIGJAVA)
%include "java/typemaps.i"
#elif defined(SWIGGO)
%include "go/typemaps.i"
#endif

// Python and Java reach the operations through the table of operations.h. Go mirrors their structs.
#ifndef SWIGGO
%rename("$ignore", regexmatch$name="^serrate_(?!tune|tokenizer|text_model)\w+_args$") "";
%rename("$ignore", %$isfunction, regexmatch$decl="serrate_(?!tune|tokenizer|text_model)\w+_args") "";
#endif

%include "serrate/core.h"
%include "serrate/operation.h"
%include "serrate/dropout.h"
%include "serrate/memory.h"
%include "serrate/attention.h"
%include "serrate/attention_backward.h"
%include "serrate/hstu.h"
%include "serrate/jagged.h"
%include "serrate/linear.h"
%include "serrate/allocator.h"
%include "serrate/norm.h"
%include "serrate/round.h"
%include "serrate/serving.h"
%include "serrate/blocks.h"
%include "serrate/tuning.h"
%include "serrate/graph.h"
%include "serrate/model.h"
%include "serrate/tokenizer.h"
%include "serrate/text_model.h"
