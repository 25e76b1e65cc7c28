import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.IntegerDeserializer;
import org.apache.pekko.actor.ActorSystem;
import org.apache.pekko.kafka.CommitterSettings;
import org.apache.pekko.kafka.ConsumerMessage.Committable;
import org.apache.pekko.kafka.ConsumerMessage.CommittableMessage;
import org.apache.pekko.kafka.ConsumerSettings;
import org.apache.pekko.kafka.Subscriptions;
import org.apache.pekko.kafka.javadsl.Committer;
import org.apache.pekko.kafka.javadsl.Consumer;

/** A contender's process, as src/kafka_peers/contender.rs describes it. */
public final class Peer {
  private static final int CONCURRENCY = (int) number("CONCURRENCY");
  /** Lockset's default `max_waiting`. */
  private static final int READ_AHEAD = 65_536;
  /** Pekko searches all of it as each section ends, and is faster with this than with lockset's. */
  private static final int PEKKO_READ_AHEAD = 256;
  private static final Duration COMMIT_INTERVAL = Duration.ofSeconds(1);

  private interface Contender {
    AutoCloseable start(String topic, String group, Audit audit);
  }

  static String text(String name) {
    return System.getenv("BENCH_" + name);
  }

  static long number(String name) {
    return Long.parseLong(text(name));
  }

  public static void main(String[] arguments) {
    try {
      run(arguments[0].equals("Pekko") ? Peer::pekko : Peer::parallelConsumer);
    } catch (Exception error) {
      error.printStackTrace();
    }
    Runtime.getRuntime().halt(1);
  }

  private static void run(Contender contender) throws Exception {
    if (number("WARM_UP_MS") > 0) {
      Audit audit = new Audit(number("WARM_UP_MS"), false, "");
      try (AutoCloseable running = contender.start(text("WARM_UP_TOPIC"), text("GROUP") + "-warm", audit)) {
        audit.awaitStart();
        audit.awaitEnd();
      }
    }
    System.out.println("warm");
    Audit audit = new Audit(number("WINDOW_MS"), number("STUCK") == 1, text("FINISHED"));
    contender.start(text("TOPIC"), text("GROUP"), audit);
    audit.awaitStart();
    System.out.println("start");
    audit.awaitEnd();
    System.out.println(audit.report());
    System.in.read();
  }

  private static Map<String, String> settings(String group) {
    return Map.of(
        "bootstrap.servers", text("BROKERS"),
        "group.id", group,
        "group.instance.id", "only",
        "auto.offset.reset", "earliest",
        "enable.auto.commit", "false",
        "max.poll.records", "5000");
  }

  /** Its sections block a thread each. Empty ones run fastest on few. */
  private static AutoCloseable parallelConsumer(String topic, String group, Audit audit) {
    var consumer = new KafkaConsumer<>(
        new HashMap<String, Object>(settings(group)), new IntegerDeserializer(), new ByteArrayDeserializer());
    var options = ParallelConsumerOptions.<Integer, byte[]>builder()
        .consumer(consumer)
        .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
        .maxConcurrency(number("SLEEPS") == 1 ? CONCURRENCY : ParallelConsumerOptions.DEFAULT_MAX_CONCURRENCY)
        .commitInterval(COMMIT_INTERVAL);
    // Room for all of the stuck key's records, which lockset keeps on disk.
    if (number("STUCK") == 1) options.messageBufferSize((int) number("RECORDS") / 5 + READ_AHEAD);
    var processor = ParallelStreamProcessor.createEosStreamProcessor(options.build());
    processor.subscribe(List.of(topic));
    processor.poll(context -> {
      long micros = audit.start(context.key(), context.value());
      long end = System.nanoTime() + micros * 1000;
      while (micros > 0 && end > System.nanoTime()) LockSupport.parkNanos(end - System.nanoTime());
      if (micros < 0 || !audit.finish(context.key(), context.value())) {
        while (true) LockSupport.park();
      }
    });
    return processor::closeDontDrainFirst;
  }

  private static AutoCloseable pekko(String topic, String group, Audit audit) {
    ActorSystem system = ActorSystem.create("peer");
    ScheduledExecutorService timer = Executors.newSingleThreadScheduledExecutor();
    var settings = ConsumerSettings.create(system, new IntegerDeserializer(), new ByteArrayDeserializer())
        .withProperties(settings(group))
        .withStopTimeout(Duration.ZERO);
    // By default it also commits after each 1,000 records.
    var commits = CommitterSettings.create(system).withMaxInterval(COMMIT_INTERVAL).withMaxBatch(Integer.MAX_VALUE);
    var permits = new Permits();
    // The unordered form would commit past unfinished records.
    Consumer.Control control = Consumer.committableSource(settings, Subscriptions.topics(topic))
        .mapAsyncPartitioned(PEKKO_READ_AHEAD, message -> message.record().key(), (message, key) -> section(message, audit, timer, permits))
        .to(Committer.sink(commits))
        .run(system);
    return () -> {
      control.shutdown().toCompletableFuture().get();
      system.terminate();
      system.getWhenTerminated().toCompletableFuture().get();
      timer.shutdown();
    };
  }

  private static CompletionStage<Committable> section(
      CommittableMessage<Integer, byte[]> message, Audit audit, ScheduledExecutorService timer, Permits permits) {
    var record = message.record();
    var section = new CompletableFuture<Committable>();
    Runnable finish = () -> {
      if (!audit.finish(record.key(), record.value())) return;
      permits.release();
      section.complete(message.committableOffset());
    };
    permits.run(() -> {
      long micros = audit.start(record.key(), record.value());
      if (micros == 0) finish.run();
      if (micros > 0) timer.schedule(finish, micros, TimeUnit.MICROSECONDS);
    });
    return section;
  }

  /** Limits the sections without blocking, since Pekko has one number for them and its read-ahead. */
  private static final class Permits {
    private final ArrayDeque<Runnable> waiting = new ArrayDeque<>();
    private int free = CONCURRENCY;

    void run(Runnable section) {
      synchronized (this) {
        if (free == 0) {
          waiting.add(section);
          return;
        }
        free--;
      }
      section.run();
    }

    void release() {
      Runnable next;
      synchronized (this) {
        next = waiting.poll();
        if (next == null) free++;
      }
      if (next != null) next.run();
    }
  }
}
