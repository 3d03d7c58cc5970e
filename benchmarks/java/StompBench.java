import java.io.IOException;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;

/**
 * JmsBench's main workloads over STOMP 1.2, for brokers that have no OpenWire.
 *
 * <p>Usage and output are JmsBench's, with the STOMP port for the URL. A persistent send waits for
 * its receipt, and a consumer acknowledges each message. Brokers ignore the headers of other
 * dialects, so every frame carries all of them.
 */
public class StompBench {
    public static void main(String[] args) {
        Map<String, JmsBench.Workload> all = new LinkedHashMap<>();
        all.put("stomp-queue-1", () -> live(false, 1, 1, 100, true, 15));
        all.put("stomp-durable-100", () -> live(true, 100, 1, 100, true, 3));
        all.put("stomp-producers-32", () -> live(false, 4, 32, 250, true, 3));
        all.put("stomp-transient", () -> live(false, 1, 1, 20_000, false, 3));
        all.put("stomp-catch-up", () -> catchUp(10_000));
        JmsBench.runChosen(all, args);
    }

    static String live(
            boolean durable, int consumers, int producers, int each, boolean persistent, int rounds)
            throws Exception {
        String name = "bench-" + UUID.randomUUID();
        String destination = (durable ? "/topic/" : "/queue/") + name;
        int perRound = producers * each * (durable ? consumers : 1);
        AtomicLong received = new AtomicLong();
        Semaphore roundDone = new Semaphore(0);
        List<StompClient> clients = new ArrayList<>();
        ExecutorService pool = Executors.newCachedThreadPool();
        for (int i = 0; i < consumers; i++) {
            StompClient consumer = new StompClient(name + "-" + i);
            clients.add(consumer);
            consumer.subscribe(destination, durable);
            pool.submit(
                    () -> {
                        while (true) {
                            consumer.take();
                            if (received.incrementAndGet() % perRound == 0) roundDone.release();
                        }
                    });
        }
        List<Callable<Void>> senders = new ArrayList<>();
        for (int i = 0; i < producers; i++) {
            StompClient producer = new StompClient(name + "-producer-" + i);
            clients.add(producer);
            senders.add(
                    () -> {
                        for (int n = 1; n <= each; n++)
                            producer.send(destination, persistent, persistent || n == each);
                        return null;
                    });
        }
        String result =
                JmsBench.measure(
                        rounds,
                        () -> {},
                        () -> {
                            for (Future<Void> sent : pool.invokeAll(senders)) sent.get();
                            if (!roundDone.tryAcquire(120, TimeUnit.SECONDS))
                                throw new AssertionError("only " + received + " delivered");
                        });
        if (received.get() != 2L * rounds * perRound)
            throw new AssertionError(received + " delivered, not " + 2L * rounds * perRound);
        for (StompClient client : clients) client.close();
        pool.shutdown();
        return result;
    }

    /** A durable subscriber connects, takes its backlog, and has its departure confirmed. */
    static String catchUp(int backlog) throws Exception {
        String name = "bench-" + UUID.randomUUID();
        String topic = "/topic/" + name;
        drain(name, topic, 0);
        try (StompClient producer = new StompClient(name + "-producer")) {
            return JmsBench.measure(
                    3,
                    () -> {
                        for (int n = 1; n <= backlog; n++)
                            producer.send(topic, true, n % 1000 == 0);
                    },
                    () -> drain(name, topic, backlog));
        }
    }

    static void drain(String clientId, String topic, int count) throws IOException {
        try (StompClient subscriber = new StompClient(clientId)) {
            subscriber.subscribe(topic, true);
            for (int i = 0; i < count; i++) subscriber.take();
            subscriber.disconnect();
        }
    }
}
