#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "ffi.h"

static int describe(int result, const struct stat *found, ls_file_status *status) {
  *status = (ls_file_status){.type = LS_MISSING};
  if (result != 0) return -1;
  status->device = found->st_dev;
  status->inode = found->st_ino;
  status->size = (double)found->st_size;
  status->changed = (double)found->st_ctim.tv_sec + (double)found->st_ctim.tv_nsec / 1e9;
  status->type = S_ISREG(found->st_mode)   ? LS_REGULAR
                 : S_ISDIR(found->st_mode) ? LS_DIRECTORY
                                           : LS_SPECIAL;
  return 0;
}

int ls_file_stat(const char *path, ls_file_status *status) {
  struct stat found;
  return describe(stat(path, &found), &found, status);
}

int ls_descriptor_stat(int descriptor, ls_file_status *status) {
  struct stat found;
  return describe(fstat(descriptor, &found), &found, status);
}

int ls_descriptor_copy(int descriptor) { return fcntl(descriptor, F_DUPFD_CLOEXEC, 0); }

/* Makes a file's name outlast a power cut, where the file system can. */
static void sync_directory_of(const char *path) {
  char *copy = ls_copy_string(path);
  int directory = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  free(copy);
  if (directory < 0) return;
  fsync(directory);
  close(directory);
}

int ls_file_append(const char *path) {
  int descriptor = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor >= 0 && lseek(descriptor, 0, SEEK_END) == 0) sync_directory_of(path);
  return descriptor;
}

int ls_file_create(const char *path, const char *like) {
  struct stat old;
  bool replaces = stat(like, &old) == 0;
  if (replaces && access(like, W_OK) != 0) return -1;
  int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, replaces ? 0600 : 0666);
  if (descriptor < 0 || !replaces) return descriptor;
  /* Where the group cannot be kept, another must not gain its rights. */
  bool same_group = fchown(descriptor, old.st_uid, old.st_gid) == 0 ||
                    fchown(descriptor, (uid_t)-1, old.st_gid) == 0;
  fchmod(descriptor, old.st_mode & (same_group ? 0777 : 0707));
  return descriptor;
}

int ls_file_publish(const char *from, const char *to) {
  if (rename(from, to) != 0) return -1;
  sync_directory_of(to);
  return 0;
}

static int stop_unless_absent(const char *path, int error) {
  (void)path;
  errno = error;
  return error != ENOENT && error != ENOTDIR;
}

char *ls_glob(const char *pattern, uint32_t *length) {
  glob_t found = {0};
  if (glob(pattern, GLOB_BRACE | GLOB_MARK | GLOB_NOSORT, stop_unless_absent, &found) ==
      GLOB_ABORTED) {
    globfree(&found);
    return NULL;
  }
  *length = 0;
  for (size_t i = 0; i < found.gl_pathc; i++) *length += (uint32_t)strlen(found.gl_pathv[i]) + 1;
  char *paths = ls_allocate(*length + 1);
  char *into = paths;
  for (size_t i = 0; i < found.gl_pathc; i++) into = stpcpy(into, found.gl_pathv[i]) + 1;
  globfree(&found);
  return paths;
}
