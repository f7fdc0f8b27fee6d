#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void ls_out_of(const char *resource) {
  fprintf(stderr, "luastream: out of %s\n", resource);
  _Exit(1);
}

static void *checked(void *memory) {
  if (!memory) ls_out_of("memory");
  return memory;
}

void *ls_allocate(size_t size) { return checked(calloc(1, size)); }

void *ls_resize(void *memory, size_t size) { return checked(realloc(memory, size)); }

char *ls_copy_string(const char *text) { return text ? checked(strdup(text)) : NULL; }

char *ls_print(const char *format, ...) {
  char *text;
  va_list values;
  va_start(values, format);
  if (vasprintf(&text, format, values) < 0) ls_out_of("memory");
  va_end(values);
  return text;
}
