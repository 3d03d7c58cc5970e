import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Session;
import javax.jms.Topic;

/**
 * Time from when a persistent message was due to be sent until a durable subscriber has it.
 *
 * <p>Counting from the intended time charges a stall to every message that it holds up.
 */
class Latency {
    static final int PER_SECOND = 500;
    static final int PRODUCERS = 4;
    static final int WARM_UP_MS = 4_000;
    static final int MEASURED_MS = 10_000;

    /** With a backlog, another subscriber catches up meanwhile, and its end ends the measuring. */
    static String measure(int backlog) throws Exception {
        if (backlog > 0) Growth.fill("backlog", backlog);
        List<long[]> samples = Collections.synchronizedList(new ArrayList<>());
        Session session = JmsBench.open(Growth.connections, "latency");
        Topic topic = session.createTopic("latency");
        Semaphore delivered = new Semaphore(0);
        session.createDurableSubscriber(topic, "s")
                .setMessageListener(
                        message -> {
                            long due = dueTime(message);
                            samples.add(new long[] {due, System.nanoTime() - due});
                            delivered.release();
                        });

        ExecutorService pool = Executors.newCachedThreadPool();
        AtomicLong until = new AtomicLong(Long.MAX_VALUE);
        List<Session> senders = new ArrayList<>();
        for (int i = 0; i < PRODUCERS; i++) senders.add(JmsBench.open(Growth.connections, null));
        List<Future<Integer>> producers = new ArrayList<>();
        long start = System.nanoTime();
        for (Session sender : senders) {
            long first = start + producers.size() * 1_000_000_000L / PER_SECOND;
            producers.add(pool.submit(() -> produce(sender, topic, first, until)));
        }
        Thread.sleep(WARM_UP_MS);
        long from = System.nanoTime();
        if (backlog > 0) catchUp(backlog, from + MEASURED_MS * 1_000_000L);
        else Thread.sleep(MEASURED_MS);
        until.set(System.nanoTime());

        int sent = 0;
        for (Future<Integer> producer : producers) sent += producer.get();
        if (!delivered.tryAcquire(sent, 120, TimeUnit.SECONDS) || samples.size() != sent)
            throw new AssertionError(samples.size() + " delivered, not " + sent);
        double[] ms =
                samples.stream()
                        .filter(sample -> sample[0] >= from)
                        .mapToDouble(sample -> sample[1] / 1e6)
                        .sorted()
                        .toArray();
        return String.format(
                Locale.ROOT,
                "\"p50_ms\": %.3f, \"p99_ms\": %.3f, \"p999_ms\": %.3f, \"samples\": %d",
                percentile(ms, 0.5),
                percentile(ms, 0.99),
                percentile(ms, 0.999),
                ms.length);
    }

    static void catchUp(int backlog, long deadline) throws JMSException {
        Session session = JmsBench.open(Growth.connections, "backlog");
        MessageConsumer consumer =
                session.createDurableSubscriber(session.createTopic("backlog"), "s");
        for (int n = 0; n < backlog && System.nanoTime() < deadline; n++) {
            if (consumer.receive(60_000) == null) throw new AssertionError("the backlog ran dry");
        }
    }

    static int produce(Session session, Topic topic, long first, AtomicLong until)
            throws JMSException {
        MessageProducer producer = session.createProducer(topic);
        long interval = PRODUCERS * 1_000_000_000L / PER_SECOND;
        int sent = 0;
        for (long due = first; due < until.get(); due += interval) {
            while (System.nanoTime() < due) LockSupport.parkNanos(due - System.nanoTime());
            Message message = session.createTextMessage(JmsBench.BODY);
            message.setLongProperty("due", due);
            producer.send(message);
            sent++;
        }
        return sent;
    }

    static long dueTime(Message message) {
        try {
            return message.getLongProperty("due");
        } catch (JMSException failure) {
            throw new AssertionError(failure);
        }
    }

    static double percentile(double[] sorted, double fraction) {
        return sorted[(int) Math.ceil(fraction * sorted.length) - 1];
    }
}
