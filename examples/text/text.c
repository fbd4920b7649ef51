#include "text.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BYTE_ORDER_MARK = 0xFEFF };

typedef struct {
  const unsigned char* next;
  const unsigned char* end;
  int unit_bytes;
  bool big_endian;
} Decoder;

/* Reads to the end without seeking, so that a pipe works too. */
static const char* read_all(FILE* file, unsigned char** bytes, size_t* size) {
  for (size_t capacity = 1 << 16;; capacity *= 2) {
    unsigned char* grown = realloc(*bytes, capacity);
    if (grown == NULL) return "it does not fit in memory";
    *bytes = grown;
    *size += fread(grown + *size, 1, capacity - *size, file);
    if (ferror(file)) return strerror(errno);
    if (*size < capacity) return NULL;
  }
}

static Decoder detect_encoding(const unsigned char* bytes, size_t size) {
  static const struct {
    const char* mark;
    int bytes;
    bool big_endian;
  } wide_encodings[] = {
      {"\xFF\xFE\0\0", 4, false}, {"\0\0\xFE\xFF", 4, true}, {"\xFF\xFE", 2, false}, {"\xFE\xFF", 2, true}};
  for (size_t i = 0; i < sizeof wide_encodings / sizeof *wide_encodings; ++i) {
    const size_t mark_bytes = (size_t)wide_encodings[i].bytes;
    if (size >= mark_bytes && memcmp(bytes, wide_encodings[i].mark, mark_bytes) == 0) {
      return (Decoder){bytes, bytes + size, wide_encodings[i].bytes, wide_encodings[i].big_endian};
    }
  }
  return (Decoder){bytes, bytes + size, 1, false};
}

static uint32_t next_unit(Decoder* decoder) {
  uint32_t unit = 0;
  for (int i = 0; i < decoder->unit_bytes; ++i) {
    unit |= (uint32_t)*decoder->next++ << (8 * (decoder->big_endian ? decoder->unit_bytes - 1 - i : i));
  }
  return unit;
}

/* A byte that starts no UTF-8 sequence stands for itself, as in Latin-1. */
static uint32_t finish_utf8(Decoder* decoder, uint32_t first) {
  const int more = first >= 0xF0 ? 3 : first >= 0xE0 ? 2 : 1;
  if (first < 0xC2 || first > 0xF4 || decoder->end - decoder->next < more) return first;
  uint32_t character = first & (0x3FU >> more);
  for (int i = 0; i < more; ++i) {
    if ((decoder->next[i] & 0xC0) != 0x80) return first;
    character = character << 6 | (decoder->next[i] & 0x3FU);
  }
  decoder->next += more;
  return character;
}

static uint32_t finish_utf16(Decoder* decoder, uint32_t first) {
  if ((first & 0xFC00) != 0xD800 || decoder->next == decoder->end) return first;
  Decoder ahead = *decoder;
  const uint32_t second = next_unit(&ahead);
  if ((second & 0xFC00) != 0xDC00) return first;
  *decoder = ahead;
  return 0x10000 + ((first & 0x3FF) << 10 | (second & 0x3FF));
}

static uint32_t next_character(Decoder* decoder) {
  const uint32_t first = next_unit(decoder);
  if (decoder->unit_bytes == 1) return finish_utf8(decoder, first);
  return decoder->unit_bytes == 2 ? finish_utf16(decoder, first) : first;
}

static bool is_space(uint32_t c) {
  return c <= ' ' || c == 0xA0 || (c >= 0x2000 && c <= 0x200A) || c == 0x202F || c == 0x205F || c == 0x3000;
}

/* Counts lines and words, and fills the arrays too once they are there. */
static const char* split(Decoder decoder, Text* text) {
  uint32_t previous = '\n';
  text->lines = text->words = 0;
  while (decoder.next < decoder.end) {
    const uint32_t c = next_character(&decoder);
    if (c == 0)
      return "it holds a zero byte, so it is not text, or is UTF-16 without a byte-order mark; save it as UTF-8";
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

static const char* parse(const unsigned char* bytes, size_t size, Text* text) {
  const Decoder decoder = detect_encoding(bytes, size);
  if (size % (size_t)decoder.unit_bytes != 0) return "it ends in the middle of a UTF-16 or UTF-32 character";
  const char* problem = split(decoder, text);
  if (problem != NULL) return problem;
  text->offsets = calloc((size_t)text->lines + 1, sizeof *text->offsets);
  text->hashes = calloc((size_t)text->words + 1, sizeof *text->hashes);
  if (text->offsets != NULL && text->hashes != NULL) return split(decoder, text);
  text_free(text);
  return "it does not fit in memory";
}

const char* text_read(const char* path, Text* text) {
  *text = (Text){0, 0, NULL, NULL};
  FILE* file = fopen(path, "rb");
  if (file == NULL) return strerror(errno);
  unsigned char* bytes = NULL;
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
