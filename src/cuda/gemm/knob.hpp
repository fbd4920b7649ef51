#pragma once
#include <cstdlib>
inline int knob(const char* name, int otherwise) { const char* v = getenv(name); return v && *v ? atoi(v) : otherwise; }
