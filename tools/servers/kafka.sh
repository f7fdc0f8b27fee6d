# shellcheck shell=bash disable=SC2154,SC2034 # it shares its variables with tools/services
# One Apache Kafka node in KRaft mode. Its listeners: plain, the controller's, TLS and SASL.

kafka_port_count=4
kafka_jars=$root/build/kafka

kafka_install() {
  command -v javac >/dev/null || need_packages default-jdk-headless
  [[ ! $kafka_jars/installed -nt $root/tools/servers/pom.xml ]] || return 0
  command -v mvn >/dev/null || need_packages maven
  echo "Installing Kafka from Maven Central" >&2
  rm -rf "$kafka_jars"
  mvn --quiet --batch-mode --file "$root/tools/servers/pom.xml" -DoutputDirectory="$kafka_jars" \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies </dev/null >&2
  touch "$kafka_jars/installed"
}

kafka_prepare() {
  cat "$state/key.pem" "$state/certificate.pem" >"$home/keystore.pem"
  cat >"$home/server.properties" <<END
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:${ports[1]}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:${ports[0]},CONTROLLER://127.0.0.1:${ports[1]},SSL://127.0.0.1:${ports[2]},SASL_PLAINTEXT://127.0.0.1:${ports[3]}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT
log.dirs=$home/data
num.partitions=4
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
group.coordinator.append.linger.ms=0
broker.heartbeat.interval.ms=200
broker.session.timeout.ms=4000
log.index.size.max.bytes=1048576
log.cleaner.dedupe.buffer.size=8388608
ssl.keystore.type=PEM
ssl.keystore.location=$home/keystore.pem
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256
listener.name.sasl_plaintext.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_luastream="$password";
listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
END
  java -XX:TieredStopAtLevel=1 -cp "$kafka_jars/*" kafka.tools.StorageTool format \
    --cluster-id bHVhc3RyZWFtLXRlc3RzLg --config "$home/server.properties" \
    --add-scram "SCRAM-SHA-256=[name=luastream,password=$password]"
}

kafka_command() {
  command=(java -Xmx1g -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -cp "$kafka_jars/*"
    kafka.Kafka "$home/server.properties")
}

kafka_is_ready() { grep -q 'Kafka Server started' "$home/log"; }

kafka_exports() {
  echo "KAFKA_BROKERS=127.0.0.1:${ports[0]}"
  echo "KAFKA_TLS_BROKERS=127.0.0.1:${ports[2]}"
  echo "KAFKA_SASL_BROKERS=127.0.0.1:${ports[3]}"
}
