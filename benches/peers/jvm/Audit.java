import java.nio.ByteBuffer;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.Set;
import java.util.StringJoiner;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.concurrent.atomic.AtomicLong;
import org.HdrHistogram.ConcurrentHistogram;

/** Checks and counts one run's sections, as src/kafka_peers/audit.rs does. */
final class Audit {
  private final AtomicIntegerArray next = new AtomicIntegerArray((int) Peer.number("KEYS"));
  private final AtomicIntegerArray running = new AtomicIntegerArray(next.length());
  private final AtomicLong finished = new AtomicLong(), repeats = new AtomicLong(), faults = new AtomicLong();
  private final ConcurrentHistogram delays = new ConcurrentHistogram(3);
  private final CountDownLatch started = new CountDownLatch(1), done = new CountDownLatch(1);
  private final long records = Peer.number("RECORDS"), window;
  private final boolean sleeps = Peer.number("SLEEPS") == 1, isStuck;
  private volatile boolean isFrozen;
  private volatile long began;
  /** After a kill, the partitions that have yet to give a record. */
  private final Set<Integer> unseen = ConcurrentHashMap.newKeySet();
  private final int partitions = (int) Peer.number("PARTITIONS");

  Audit(long windowMillis, boolean isStuck, String finishedBefore) {
    this.window = TimeUnit.MILLISECONDS.toNanos(windowMillis);
    this.isStuck = isStuck;
    String[] counts = finishedBefore.isEmpty() ? new String[0] : finishedBefore.split(",");
    for (int key = 0; key < counts.length; key++) next.set(key, Integer.parseInt(counts[key]));
    for (int partition = 0; counts.length > 0 && partition < partitions; partition++) unseen.add(partition);
  }

  /** Returns the section's length in microseconds, or -1 if it must never end. */
  long start(int key, byte[] value) {
    if (began == 0) begin();
    ByteBuffer fields = ByteBuffer.wrap(value);
    int number = fields.getInt(0), expected = next.get(key);
    if (running.getAndSet(key, 1) == 1 || number > expected) faults.incrementAndGet();
    if (number < expected) repeats.incrementAndGet();
    if (!unseen.isEmpty()) unseen.remove(key % partitions);
    long sent = fields.getLong(8);
    if (sent != 0 && System.nanoTime() - began > window / 2) {
      delays.recordValue(Math.max(0, ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now()) - sent));
    }
    return isStuck && key == 0 ? -1 : sleeps ? fields.getInt(4) : 0;
  }

  private synchronized void begin() {
    if (began == 0) began = System.nanoTime();
    started.countDown();
  }

  /** Returns false if the run has been reported, and so the section must never end. */
  boolean finish(int key, byte[] value) {
    next.accumulateAndGet(key, ByteBuffer.wrap(value).getInt(0) + 1, Math::max);
    running.set(key, 0);
    if (finished.incrementAndGet() == records) done.countDown();
    return !isFrozen;
  }

  void awaitStart() throws InterruptedException {
    if (!started.await(2, TimeUnit.MINUTES)) throw new IllegalStateException("no record came");
  }

  /** It changes for as long as more repeats may come. */
  private List<Long> progress() {
    return List.of(repeats.get(), unseen.isEmpty() ? 0 : finished.get());
  }

  /** Waits for every record, or until a whole window has had no progress. */
  void awaitEnd() throws InterruptedException {
    List<Long> before;
    do {
      before = progress();
    } while (!done.await(window, TimeUnit.NANOSECONDS) && !progress().equals(before));
  }

  String report() {
    isFrozen = true;
    long count = finished.get(), micros = (System.nanoTime() - began) / 1000;
    StringJoiner counts = new StringJoiner(",");
    for (int key = 0; key < next.length(); key++) counts.add(Integer.toString(next.get(key)));
    return "end %d %d %d %d %d %s"
        .formatted(count, micros, faults.get(), repeats.get(), delays.getValueAtPercentile(99), counts);
  }
}
