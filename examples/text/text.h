/* A text as a ragged batch: each line is a sequence, and each word is a token. */
#ifndef TEXT_H
#define TEXT_H

#include <stdint.h>

typedef struct {
  int64_t lines;
  int64_t words;
  int64_t* offsets; /* [lines + 1]: line i holds the words from offsets[i] up to offsets[i + 1]. */
  uint64_t* hashes; /* [words] */
} Text;

/* Reads UTF-8, with or without a byte-order mark. Lines end with LF, CRLF or CR.
 * Returns NULL, or why the file cannot be read. */
const char* text_read(const char* path, Text* text);

void text_free(Text* text);

#endif
