import org.apache.kafka.clients.producer.internals.BuiltInPartitioner;

/** Prints the partition, of 12, that Kafka's own producer gives each of the keys k0 to k99. */
class JavaPartitions {
  public static void main(String[] arguments) {
    for (int n = 0; n < 100; n++) {
      System.out.println("k" + n + " " + BuiltInPartitioner.partitionForKey(("k" + n).getBytes(), 12));
    }
  }
}
