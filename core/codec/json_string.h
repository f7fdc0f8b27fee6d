#pragma once

#include "base/arena.h"

/* Appends `text` in quotes. Each byte that is not UTF-8 becomes U+FFFD, and is counted. */
void ls_json_put_string(ls_arena *out, ls_slice text);

/* The text that the valid inside of a JSON string stands for, as a new piece of `scratch`. Half a
 * surrogate pair becomes U+FFFD. Padding must follow. */
ls_slice ls_json_unescape(ls_arena *scratch, ls_slice inside);
