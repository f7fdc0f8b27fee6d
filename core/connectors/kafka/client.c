#include "connectors/kafka/client.h"

#include <stdlib.h>
#include <string.h>

char **ls_kafka_copy_list(const char **list) {
  size_t count = 0;
  while (list[count]) count++;
  char **copy = ls_allocate((count + 1) * sizeof *copy);
  for (size_t i = 0; i < count; i++) copy[i] = ls_copy_string(list[i]);
  return copy;
}

void ls_kafka_free_list(char **list) {
  for (char **text = list; *text; text++) free(*text);
  free(list);
}

void ls_kafka_client_init(ls_kafka_client *client, const ls_port *owner, const char **properties) {
  client->owner = *owner;
  client->inbox.loop = ls_loop_new();
  client->properties = ls_kafka_copy_list(properties);
}

void ls_kafka_client_free(ls_kafka_client *client) {
  uv_thread_join(&client->thread);
  ls_loop_free(client->inbox.loop);
  ls_kafka_free_list(client->properties);
}

/* ---- Health ---- */

void ls_kafka_up(ls_kafka_client *client) {
  if (client->down) ls_notify(&client->owner, LS_UP, "up");
  client->down = false;
  client->worked = true;
  client->trouble[0] = '\0';
}

void ls_kafka_down(ls_kafka_client *client, const char *reason) {
  if (!reason) reason = client->trouble[0] ? client->trouble : "it does not answer";
  if (!client->hopeless) ls_notify(&client->owner, LS_DOWN, "%s", reason);
  client->down = true;
}

void ls_kafka_give_up(ls_kafka_client *client, const char *reason) {
  if (!client->hopeless) ls_notify(&client->owner, LS_HOPELESS, "%s", reason);
  client->hopeless = true;
}

static bool is_denial(rd_kafka_resp_err_t error, const char *reason) {
  switch (error) {
    case RD_KAFKA_RESP_ERR__SSL:
      return strstr(reason, "certificate") != NULL;
    case RD_KAFKA_RESP_ERR__AUTHENTICATION:
      return strstr(reason, "Disconnected") == NULL;
    case RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED:
    case RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED:
    case RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED:
    case RD_KAFKA_RESP_ERR_INVALID_SESSION_TIMEOUT:
    case RD_KAFKA_RESP_ERR_INCONSISTENT_GROUP_PROTOCOL:
      return true;
    default:
      return false;
  }
}

void ls_kafka_complain(ls_kafka_client *client, rd_kafka_resp_err_t error, const char *reason) {
  if (is_denial(error, reason) && !client->worked) ls_kafka_give_up(client, reason);
  ls_kafka_down(client, reason);
}

/* One broker that fails is no outage, so its words are kept until there is one. */
static void on_error(rd_kafka_t *handle, int code, const char *reason, void *opaque) {
  ls_kafka_client *client = opaque;
  rd_kafka_resp_err_t error = code;
  if (error == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN) {
    /* A producer may be idle. It is down only when it makes no progress. */
    if (rd_kafka_type(handle) == RD_KAFKA_CONSUMER) ls_kafka_down(client, NULL);
  } else if (is_denial(error, reason)) {
    ls_kafka_complain(client, error, reason);
  } else if (error != RD_KAFKA_RESP_ERR__FATAL) {
    snprintf(client->trouble, sizeof client->trouble, "%s", reason);
  }
}

/* On librdkafka's threads. An offset is reset when records were deleted before they were read. */
static void on_log(const rd_kafka_t *handle, int level, const char *facility, const char *text) {
  enum { SYSLOG_WARNING = 4 };
  const ls_kafka_client *client = rd_kafka_opaque(handle);
  bool matters = level <= SYSLOG_WARNING && strcmp(facility, "OFFSET") == 0;
  ls_notify(&client->owner, matters ? LS_WARNING : LS_DETAIL, "%s", text);
}

/* ---- Handles ---- */

const char *ls_kafka_property(const ls_kafka_client *client, const char *name,
                              const char *fallback) {
  for (char **pair = client->properties; *pair; pair += 2) {
    if (strcmp(pair[0], name) == 0) fallback = pair[1];
  }
  return fallback;
}

void ls_kafka_suggest(const ls_kafka_client *client, rd_kafka_conf_t *conf, const char *name,
                      size_t value) {
  char digits[24];
  snprintf(digits, sizeof digits, "%zu", value);
  rd_kafka_conf_set(conf, name, ls_kafka_property(client, name, digits), NULL, 0);
}

rd_kafka_conf_t *ls_kafka_conf(ls_kafka_client *client) {
  rd_kafka_conf_t *conf = rd_kafka_conf_new();
  for (char **pair = client->properties; *pair; pair += 2) {
    rd_kafka_conf_set(conf, pair[0], pair[1], NULL, 0);
  }
  rd_kafka_conf_set_opaque(conf, client);
  rd_kafka_conf_set_error_cb(conf, on_error);
  rd_kafka_conf_set_log_cb(conf, on_log);
  return conf;
}

rd_kafka_t *ls_kafka_open(ls_kafka_client *client, rd_kafka_type_t type, rd_kafka_conf_t *conf) {
  char problem[512];
  rd_kafka_t *handle = rd_kafka_new(type, conf, problem, sizeof problem);
  if (!handle) {
    rd_kafka_conf_destroy(conf);
    ls_kafka_give_up(client, problem);
  }
  return handle;
}

rd_kafka_resp_err_t ls_kafka_look_up(rd_kafka_t *handle, const char *name, int *partitions) {
  rd_kafka_topic_t *topic = rd_kafka_topic_new(handle, name, NULL);
  if (!topic) return rd_kafka_last_error();
  const rd_kafka_metadata_t *metadata;
  rd_kafka_resp_err_t error = rd_kafka_metadata(handle, 0, topic, &metadata, LS_KAFKA_REQUEST_MS);
  rd_kafka_topic_destroy(topic);
  if (error) return error;
  error =
      metadata->topic_cnt == 1 ? metadata->topics->err : RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
  if (!error && partitions) *partitions = metadata->topics->partition_cnt;
  rd_kafka_metadata_destroy(metadata);
  return error;
}

static void wake(rd_kafka_t *handle, void *inbox) {
  (void)handle;
  ls_port_send(inbox, LS_REPLIES, 0, NULL);
}

void ls_kafka_wake_on(ls_kafka_client *client, rd_kafka_queue_t *queue) {
  rd_kafka_queue_cb_event_enable(queue, wake, &client->inbox);
}

/* ---- For scripts' options ---- */

char *ls_kafka_check_property(const char *name, const char *value) {
  char problem[512];
  rd_kafka_conf_t *conf = rd_kafka_conf_new();
  rd_kafka_conf_res_t result = rd_kafka_conf_set(conf, name, value, problem, sizeof problem);
  rd_kafka_conf_destroy(conf);
  return result == RD_KAFKA_CONF_OK ? NULL : ls_copy_string(problem);
}

char *ls_kafka_property_table(void) {
  char *text;
  size_t length;
  FILE *stream = open_memstream(&text, &length);
  if (!stream) ls_out_of("memory");
  rd_kafka_conf_properties_show(stream);
  fclose(stream);
  return text;
}
