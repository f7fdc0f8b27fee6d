/* Kafka's records as ours, and back. */
#pragma once

#include "connectors/kafka/client.h"

/* Adds a copy of `message`. `topic` must outlive the batch. */
void ls_kafka_add_message(ls_batch *batch, const rd_kafka_message_t *message, ls_slice topic,
                          const ls_kafka_source_options *options);
/* Queues `record`, which must last until its report. Without a destination it goes to `topic`. */
rd_kafka_resp_err_t ls_kafka_produce(rd_kafka_t *producer, rd_kafka_topic_t *topic,
                                     const ls_record *record, void *opaque);
/* No less than what a record takes in a request of its own. */
size_t ls_kafka_size(const ls_record *record);
