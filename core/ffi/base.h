/* What all parts use. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { LS_MAX_DEPTH = 512, LS_MAX_FIELDS = 64 };

/* Borrowed bytes. A null `data` means absent, which differs from empty. */
typedef struct {
  const char *data;
  uint32_t length;
} ls_slice;
