/* Linked to the same libraries as luastream: the yardstick for starting up. */
int main(void) { return 0; }
