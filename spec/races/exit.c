/* A process that gives up on its job joins no threads. ThreadSanitizer would report them as leaks
 * at _exit, though not at its synonym. */
#include <stdlib.h>
#include <unistd.h>

void _exit(int status) { _Exit(status); }
