import com.fasterxml.jackson.core.StreamReadFeature;
import com.fasterxml.jackson.core.StreamWriteFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Properties;
import java.util.Scanner;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.KStream;

/**
 * The Kafka workloads in Kafka Streams. usage: StreamsPeer BROKERS copy|edit
 *
 * <p>One JVM serves every run, so that its compiled code stays warm. On stdin, "GROUP INPUT OUTPUT"
 * starts a run and "stop" ends it, which is confirmed by a line on stdout.
 */
public final class StreamsPeer {
  private static final ObjectMapper JSON =
      JsonMapper.builder()
          .enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER)
          .enable(StreamWriteFeature.USE_FAST_DOUBLE_WRITER)
          .build();

  private static byte[] edit(byte[] json) {
    try {
      ObjectNode doc = (ObjectNode) JSON.readTree(json);
      doc.put("total", doc.get("price").doubleValue() * doc.get("quantity").doubleValue());
      ((ObjectNode) doc.get("user")).remove("email");
      return JSON.writeValueAsBytes(doc);
    } catch (IOException problem) {
      throw new UncheckedIOException(problem);
    }
  }

  private static Topology topology(String job, String input, String output) {
    StreamsBuilder builder = new StreamsBuilder();
    KStream<byte[], byte[]> records = builder.stream(input);
    (job.equals("edit") ? records.mapValues(StreamsPeer::edit) : records).to(output);
    return builder.build();
  }

  /** At least once and on one thread, as luastream is, with large batches both ways. */
  private static Properties properties(String brokers, String group) {
    Properties properties = new Properties();
    properties.put("bootstrap.servers", brokers);
    properties.put("application.id", group);
    properties.put("state.dir", "streams/state");
    properties.put("default.key.serde", Serdes.ByteArraySerde.class);
    properties.put("default.value.serde", Serdes.ByteArraySerde.class);
    properties.put("enable.metrics.push", false);
    properties.put("receive.buffer.bytes", -1);
    properties.put("send.buffer.bytes", -1);
    properties.put("buffered.records.per.partition", 20_000);
    properties.put("consumer.max.poll.records", 5_000);
    properties.put("producer.batch.size", 512 * 1024);
    return properties;
  }

  public static void main(String[] arguments) {
    String brokers = arguments[0];
    String job = arguments[1];
    Scanner orders = new Scanner(System.in);
    while (orders.hasNext()) {
      Properties properties = properties(brokers, orders.next());
      Topology topology = topology(job, orders.next(), orders.next());
      try (KafkaStreams streams = new KafkaStreams(topology, properties)) {
        streams.start();
        orders.next("stop");
      }
      System.out.println("stopped");
    }
  }
}
