/* Redis's replies, read by hiredis. What to send, and again after a loss, is decided in Lua. */
#include <hiredis/hiredis.h>
#include <stdlib.h>

#include "clients/socket.h"

struct ls_redis {
  ls_socket socket;
  redisReader *reader;
  size_t unanswered;
  redisReply **replies; /* those from `taken` on are waiting for Lua */
  size_t taken, count, capacity;
  ls_redis_part *parts;
  size_t part_count, part_capacity;
  ls_arena digits;
};

static void forget_replies(ls_redis *self) {
  for (size_t i = 0; i < self->count; i++) freeReplyObject(self->replies[i]);
  self->taken = self->count = 0;
}

static const char *received(ls_socket *socket, const char *data, size_t length) {
  ls_redis *self = (ls_redis *)socket;
  bool was_told = self->taken < self->count;
  void *reply = NULL;
  redisReaderFeed(self->reader, data, length);
  while (self->unanswered > 0 && redisReaderGetReply(self->reader, &reply) == REDIS_OK && reply) {
    self->replies =
        ls_make_room(self->replies, &self->capacity, self->count + 1, sizeof(redisReply *));
    self->replies[self->count++] = reply;
    socket->expects_data = --self->unanswered > 0;
  }
  if (!was_told && self->taken < self->count) ls_port_send(&socket->port, LS_REPLIES, 0, NULL);
  return self->reader->err ? self->reader->errstr : NULL;
}

static void add_parts(ls_redis *self, const redisReply *reply) {
  ls_redis_part part = {reply->str, (uint32_t)reply->len, LS_STRING};
  if (reply->type == REDIS_REPLY_NIL) part.type = LS_NULL;
  if (reply->type == REDIS_REPLY_ERROR) part.type = LS_ABSENT;
  if (reply->type == REDIS_REPLY_ARRAY)
    part = (ls_redis_part){NULL, (uint32_t)reply->elements, LS_ARRAY};
  if (reply->type == REDIS_REPLY_INTEGER) {
    char text[24];
    snprintf(text, sizeof text, "%lld", reply->integer);
    ls_slice digits = ls_arena_copy(&self->digits, ls_slice_of(text));
    part = (ls_redis_part){digits.data, digits.length, LS_NUMBER};
  }
  self->parts = ls_make_room(self->parts, &self->part_capacity, self->part_count + 1, sizeof part);
  self->parts[self->part_count++] = part;
  for (size_t i = 0; part.type == LS_ARRAY && i < reply->elements; i++)
    add_parts(self, reply->element[i]);
}

const ls_redis_part *ls_redis_next(ls_redis *redis) {
  if (redis->taken == redis->count) {
    forget_replies(redis);
    return NULL;
  }
  redis->part_count = 0;
  ls_arena_reset(&redis->digits);
  add_parts(redis, redis->replies[redis->taken++]);
  return redis->parts;
}

void ls_redis_send(ls_redis *redis, const char *commands, uint32_t length, uint32_t count) {
  ls_socket_write(&redis->socket, commands, length);
  redis->unanswered += count;
  redis->socket.expects_data = true;
}

void ls_redis_connect(ls_redis *redis, double delay) {
  forget_replies(redis);
  redisReaderFree(redis->reader);
  redis->reader = redisReaderCreate();
  redis->unanswered = 0;
  redis->socket.expects_data = false;
  ls_socket_connect(&redis->socket, delay);
}

static void free_redis(void *object) {
  ls_redis *self = object;
  forget_replies(self);
  redisReaderFree(self->reader);
  ls_socket_free(&self->socket);
  ls_arena_free(&self->digits);
  free(self->replies);
  free(self->parts);
  free(self);
}

ls_redis *ls_redis_new(const ls_port *port, const ls_socket_options *options) {
  ls_redis *self = ls_allocate(sizeof *self);
  self->socket.received = received;
  self->reader = redisReaderCreate();
  ls_socket_init(&self->socket, port, options);
  ls_loop_own(port->loop, free_redis, self);
  return self;
}
