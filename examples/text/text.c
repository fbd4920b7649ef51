#include "text.h"

#include <errno.h>
#include <locale.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

enum { BYTE_ORDER_MARK = 0xFEFF };

/* Reads to the end without seeking, so that a pipe works too. */
static const char* read_all(FILE* file, char** bytes, size_t* size) {
  for (size_t capacity = 1 << 16;; capacity *= 2) {
    char* grown = realloc(*bytes, capacity);
    if (grown == NULL) return "it does not fit in memory";
    *bytes = grown;
    *size += fread(grown + *size, 1, capacity - *size, file);
    if (ferror(file)) return strerror(errno);
    if (*size < capacity) return NULL;
  }
}

static bool is_space(wchar_t c) {
  return c <= ' ' || c == 0xA0 || (c >= 0x2000 && c <= 0x200A) || c == 0x202F || c == 0x205F || c == 0x3000;
}

/* Counts lines and words, and fills the arrays too once they are there. */
static const char* split(const char* bytes, size_t size, Text* text) {
  mbstate_t state = {0};
  wchar_t previous = '\n';
  text->lines = text->words = 0;
  for (size_t at = 0, length = 0; at < size; at += length) {
    wchar_t c = 0;
    length = mbrtowc(&c, bytes + at, size - at, &state);
    if (length > size - at) return "it is not UTF-8 text (perhaps UTF-16 or a legacy code page); save it as UTF-8";
    if (length == 0) return "it is not UTF-8 text (it holds a zero byte, as UTF-16 does); save it as UTF-8";
    if (c == BYTE_ORDER_MARK) continue;
    if (previous == '\n' || (previous == '\r' && c != '\n')) {
      if (text->offsets != NULL) text->offsets[text->lines] = text->words;
      ++text->lines;
    }
    if (!is_space(c)) {
      if (is_space(previous)) ++text->words;
      if (text->hashes != NULL) text->hashes[text->words - 1] = (text->hashes[text->words - 1] ^ c) * 0x100000001B3U;
    }
    previous = c;
  }
  if (text->offsets != NULL) text->offsets[text->lines] = text->words;
  return NULL;
}

static const char* parse(const char* bytes, size_t size, Text* text) {
  if (setlocale(LC_CTYPE, "C.UTF-8") == NULL) return "this system lacks the locale C.UTF-8";
  const char* problem = split(bytes, size, text);
  if (problem != NULL) return problem;
  text->offsets = calloc((size_t)text->lines + 1, sizeof *text->offsets);
  text->hashes = calloc((size_t)text->words + 1, sizeof *text->hashes);
  if (text->offsets != NULL && text->hashes != NULL) return split(bytes, size, text);
  text_free(text);
  return "it does not fit in memory";
}

const char* text_read(const char* path, Text* text) {
  *text = (Text){0, 0, NULL, NULL};
  FILE* file = fopen(path, "rb");
  if (file == NULL) return strerror(errno);
  char* bytes = NULL;
  size_t size = 0;
  const char* problem = read_all(file, &bytes, &size);
  fclose(file);
  if (problem == NULL) problem = parse(bytes, size, text);
  free(bytes);
  return problem;
}

void text_free(Text* text) {
  free(text->offsets);
  free(text->hashes);
  *text = (Text){0, 0, NULL, NULL};
}
