/* Files, clocks and hashes. */
#pragma once

#include "ffi/base.h"

typedef enum { LS_MISSING, LS_REGULAR, LS_DIRECTORY, LS_SPECIAL } ls_file_type;

typedef struct {
  uint64_t device, inode;
  double size, changed; /* the second is in epoch seconds */
  uint8_t type;
} ls_file_status;

/* Functions that return an int give -1, with errno set, on failure. */
int ls_file_stat(const char *path, ls_file_status *status);
int ls_descriptor_stat(int descriptor, ls_file_status *status);
int ls_descriptor_copy(int descriptor);
/* Opens to append, creating the file. */
int ls_file_append(const char *path);
/* Why lines must not be appended to a file that is not empty, or null. A compressed one is read to
 * its end. */
const char *ls_file_check_appendable(const char *path, int compression, bool *ends_line);
/* Creates `path`, which must be new, with the permissions of `like` if that exists. */
int ls_file_create(const char *path, const char *like);
/* Renames, and syncs the directory. */
int ls_file_publish(const char *from, const char *to);
/* The paths that match, each ended by a NUL, with a slash after directories. Free it. Null, with
 * errno set, if a directory on the way cannot be read. */
char *ls_glob(const char *pattern, uint32_t *length);

/* Seconds: since some fixed moment, and since the epoch. */
double ls_clock(void);
double ls_now(void);
/* Has both stand at a time, for this thread, which ls_block then only moves. 0 lets them run. */
void ls_pin_time(double seconds);
void ls_block(double seconds);
/* strftime in UTC. Returns the length written. */
uint32_t ls_time_format(double seconds, const char *pattern, char *into, uint32_t room);
/* strptime, in UTC unless the text has an offset. The whole text must match, and be a real date. */
bool ls_time_parse(const char *text, const char *pattern, double *seconds);
void ls_random_bytes(uint8_t *into, uint32_t length);
void ls_sha256(const char *data, uint32_t length, uint8_t digest[32]);
void ls_hmac_sha256(const char *key, uint32_t key_length, const char *data, uint32_t length,
                    uint8_t digest[32]);
/* `into` needs 4 bytes for every 3, and 5 more. Both return the length. Decoding gives -1, or
 * whole groups of three bytes. */
int ls_base64_encode(const char *data, uint32_t length, char *into);
int ls_base64_decode(const char *text, uint32_t length, char *into);
