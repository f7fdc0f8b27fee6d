#include <fcntl.h>
#include <locale.h>
#include <malloc.h>
#include <signal.h>

#include "engine/loop.h"
#include "lua/state.h"

/* A handler that does nothing, unlike SIG_IGN, is not passed on to programs that scripts run. */
static void leave_to_errno(int signal_number) { (void)signal_number; }

/* A closed one would be taken by the next file opened. Opened the wrong way, it stays unusable. */
static void occupy_standard_descriptors(void) {
  for (int descriptor = 0; descriptor <= 2; descriptor++) {
    if (fcntl(descriptor, F_GETFD) < 0) open("/dev/null", descriptor == 0 ? O_WRONLY : O_RDONLY);
  }
}

int main(int argc, char **argv) {
  (void)argc;
  occupy_standard_descriptors();
  signal(SIGPIPE, leave_to_errno);
  signal(SIGXFSZ, leave_to_errno);
  setlocale(LC_CTYPE, "C.UTF-8"); /* libarchive gives names in this character set */
#ifdef M_MMAP_THRESHOLD
  /* Batches come and go quickly: keep their memory, or each would fault its pages in again. */
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 16 << 20);
#endif

  ls_context context = {.loop = ls_loop_new()};
  int status = ls_lua_run("luastream.cli.main", &context, argv + 1);
  /* Closing the loop would give SIGHUP back its default, which is to kill. */
  sigset_t reload;
  sigemptyset(&reload);
  sigaddset(&reload, SIGHUP);
  sigprocmask(SIG_BLOCK, &reload, NULL);
  ls_loop_free(context.loop);
  return status;
}
