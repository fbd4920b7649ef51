/* Cuts shapes.csv short, at the end of a row, once a part of it has been read. */
#define _GNU_SOURCE
#include <stdio.h>
#include <unistd.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
size_t fread(void* data, size_t size, size_t count, FILE* file) {
  const size_t done = (fread_unlocked)(data, size, count, file);
  return truncate("shapes.csv", 6000) == 0 ? done : 0;
}
