/* What Lua calls in libraries, which declare it themselves for C. */
#ifdef LS_FOR_LUA
void free(void *memory);
char *strdup(const char *text);
char *strerror(int error);
char *realpath(const char *path, char *resolved);
ptrdiff_t readlink(const char *path, char *target, size_t room);
int uv_resident_set_memory(size_t *bytes);
int close(int descriptor);
int fsync(int descriptor);
ptrdiff_t write(int descriptor, const void *data, size_t length);
int isatty(int descriptor);
void _exit(int status);
int rd_kafka_version(void);
int32_t rd_kafka_msg_partitioner_murmur2(const void *topic, const void *key, size_t length,
                                         int32_t count, void *topic_opaque, void *opaque);
#endif
