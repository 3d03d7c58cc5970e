import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.function.Function;
import javax.jms.Connection;
import javax.jms.ConnectionFactory;
import javax.jms.DeliveryMode;
import javax.jms.Destination;
import javax.jms.JMSException;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Session;
import javax.jms.Topic;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQConnectionFactory;

/**
 * The yardstick: the stock ActiveMQ Java client, default settings, against any OpenWire broker.
 *
 * <p>Usage: JmsBench URL BROKER_PID [WORKLOAD...]. One JSON line a workload: the median wall time
 * of its timed rounds, each of them, and the CPU time a round of the broker and of this client.
 * Untimed rounds first warm both sides. Every consumer and producer has its own connection, bodies
 * are 256 characters, and a round that delivers too few or too many messages fails.
 */
public class JmsBench {
    static final String BODY = "x".repeat(256);
    static String url;
    static long brokerPid;
    static Function<String, ConnectionFactory> factories = ActiveMQConnectionFactory::new;

    enum Kind {
        QUEUE,
        TOPIC,
        DURABLE
    }

    interface Workload {
        String run() throws Exception;
    }

    interface Step {
        void run() throws Exception;
    }

    /** How the members of a group share the messages of a topic. */
    interface Sharing {
        default String topic(String name) {
            return name;
        }

        MessageConsumer join(Session session, String group, String topic) throws JMSException;
    }

    interface SharingChoice {
        Sharing on(Connection connection) throws JMSException;
    }

    static class VirtualTopics implements Sharing {
        public String topic(String name) {
            return "VirtualTopic." + name;
        }

        public MessageConsumer join(Session session, String group, String topic)
                throws JMSException {
            return session.createConsumer(session.createQueue("Consumer." + group + "." + topic));
        }
    }

    public static void main(String[] args) throws Exception {
        runChosen(workloads(JmsBench::sharing), args);
    }

    /** Shared subscriptions on Mantou, and a virtual topic elsewhere. */
    static Sharing sharing(Connection connection) throws JMSException {
        String id = ((ActiveMQConnection) connection).getBrokerInfo().getBrokerId().getValue();
        if (!id.startsWith("ID:mantou")) return new VirtualTopics();
        return (session, group, topic) ->
                session.createConsumer(session.createQueue("Mantou.Shared." + group + "." + topic));
    }

    static Map<String, Workload> workloads(SharingChoice sharing) {
        Map<String, Workload> all = new LinkedHashMap<>();
        for (int n : new int[] {1, 100, 500})
            all.put("topic-" + n, () -> live(Kind.TOPIC, n, 1, 100, true, n == 1 ? 30 : 5));
        for (int n : new int[] {1, 100, 500})
            all.put("queue-" + n, () -> live(Kind.QUEUE, n, 1, 100, true, 30));
        for (int n : new int[] {1, 100, 500})
            all.put("durable-" + n, () -> live(Kind.DURABLE, n, 1, 100, true, 3));
        all.put("shared-20x5", () -> groups(sharing, 20, 5, 100));
        all.put("producers-32", () -> live(Kind.QUEUE, 4, 32, 250, true, 3));
        all.put("transient", () -> live(Kind.QUEUE, 1, 1, 50_000, false, 3));
        all.put("offline-1000", () -> offline(1000, 300));
        all.put("catch-up", () -> catchUp(20_000));
        return all;
    }

    static void runChosen(Map<String, Workload> all, String[] args) {
        url = args[0];
        brokerPid = Long.parseLong(args[1]);
        List<String> chosen =
                args.length > 2 ? List.of(args).subList(2, args.length) : List.copyOf(all.keySet());
        try {
            for (String name : chosen)
                System.out.println("{\"workload\": \"" + name + "\", " + all.get(name).run() + "}");
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    /** Producers send while consumers listen; a round ends at the last delivery. */
    static String live(
            Kind kind, int consumers, int producers, int each, boolean persistent, int rounds)
            throws Exception {
        String name = "bench." + UUID.randomUUID();
        int perRound = producers * each * (kind == Kind.QUEUE ? 1 : consumers);
        AtomicLong received = new AtomicLong();
        Semaphore roundDone = new Semaphore(0);
        List<Connection> connections = new ArrayList<>();
        for (int i = 0; i < consumers; i++) {
            Session session = open(connections, name + "." + i);
            MessageConsumer consumer =
                    kind == Kind.DURABLE
                            ? session.createDurableSubscriber(session.createTopic(name), "s")
                            : session.createConsumer(destination(session, kind, name));
            consumer.setMessageListener(
                    m -> {
                        if (received.incrementAndGet() % perRound == 0) roundDone.release();
                    });
        }
        List<Callable<Void>> senders = new ArrayList<>();
        for (int i = 0; i < producers; i++) {
            Session session = open(connections, null);
            MessageProducer producer = session.createProducer(destination(session, kind, name));
            producer.setDeliveryMode(
                    persistent ? DeliveryMode.PERSISTENT : DeliveryMode.NON_PERSISTENT);
            senders.add(
                    () -> {
                        send(session, producer, each);
                        return null;
                    });
        }
        ExecutorService pool = Executors.newFixedThreadPool(producers);
        String result =
                measure(
                        rounds,
                        () -> {},
                        () -> {
                            for (Future<Void> sent : pool.invokeAll(senders)) sent.get();
                            if (!roundDone.tryAcquire(120, TimeUnit.SECONDS))
                                throw new AssertionError("only " + received + " delivered");
                        });
        if (received.get() != 2L * rounds * perRound)
            throw new AssertionError(received + " delivered, not " + 2L * rounds * perRound);
        pool.shutdown();
        for (Connection connection : connections) connection.close();
        return result;
    }

    /** Each message goes to one member of every group. */
    static String groups(SharingChoice choice, int groups, int members, int messages)
            throws Exception {
        int rounds = 15;
        List<Connection> connections = new ArrayList<>();
        Session session = open(connections, null);
        Sharing sharing = choice.on(connections.get(0));
        String name = sharing.topic("bench." + UUID.randomUUID());
        AtomicLongArray received = new AtomicLongArray(groups);
        Semaphore groupDone = new Semaphore(0);
        for (int i = 0; i < groups * members; i++) {
            int group = i % groups;
            sharing.join(open(connections, null), "g" + group, name)
                    .setMessageListener(
                            m -> {
                                if (received.incrementAndGet(group) % messages == 0)
                                    groupDone.release();
                            });
        }
        MessageProducer producer = session.createProducer(session.createTopic(name));
        String result =
                measure(
                        rounds,
                        () -> {},
                        () -> {
                            send(session, producer, messages);
                            if (!groupDone.tryAcquire(groups, 120, TimeUnit.SECONDS))
                                throw new AssertionError("only " + received + " delivered");
                        });
        for (int group = 0; group < groups; group++) {
            if (received.get(group) != 2L * rounds * messages)
                throw new AssertionError(received + " delivered, not " + 2L * rounds * messages);
        }
        for (Connection connection : connections) connection.close();
        return result;
    }

    /** One producer publishes to a topic whose durable subscribers are all away. */
    static String offline(int subscribers, int messages) throws Exception {
        String name = "bench." + UUID.randomUUID();
        List<Connection> connections = new ArrayList<>();
        Session session = open(connections, name);
        Topic topic = session.createTopic(name);
        for (int i = 0; i < subscribers; i++)
            session.createDurableSubscriber(topic, "s" + i).close();
        MessageProducer producer = session.createProducer(topic);
        String result = measure(3, () -> {}, () -> send(session, producer, messages));
        drain(session.createDurableSubscriber(topic, "s" + subscribers / 2), 6 * messages);
        connections.get(0).close();
        return result;
    }

    /** A durable subscriber comes back and takes its backlog. */
    static String catchUp(int backlog) throws Exception {
        String name = "bench." + UUID.randomUUID();
        List<Connection> connections = new ArrayList<>();
        Session session = open(connections, name);
        Topic topic = session.createTopic(name);
        session.createDurableSubscriber(topic, "s").close();
        open(connections, null);
        Session batch = connections.get(1).createSession(true, Session.SESSION_TRANSACTED);
        MessageProducer producer = batch.createProducer(topic);
        String result =
                measure(
                        3,
                        () -> {
                            for (int sent = 0; sent < backlog; sent += 1000) {
                                send(batch, producer, 1000);
                                batch.commit();
                            }
                        },
                        () -> drain(session.createDurableSubscriber(topic, "s"), backlog));
        for (Connection connection : connections) connection.close();
        return result;
    }

    /**
     * Runs `rounds` warm-up rounds, then as many timed ones. Broker CPU includes the acks that
     * trail a round.
     */
    static String measure(int rounds, Step prepare, Step round) throws Exception {
        double[] wall = new double[rounds];
        long cpu = 0;
        long clientCpu = 0;
        for (int i = -rounds; i < rounds; i++) {
            prepare.run();
            long cpuBefore = quietBrokerCpuMs();
            long clientCpuBefore = cpuMs(ProcessHandle.current());
            long start = System.nanoTime();
            round.run();
            if (i < 0) continue;
            wall[i] = (System.nanoTime() - start) / 1e6;
            clientCpu += cpuMs(ProcessHandle.current()) - clientCpuBefore;
            cpu += quietBrokerCpuMs() - cpuBefore;
        }
        Arrays.sort(wall);
        return String.format(
                Locale.ROOT,
                "\"ms\": %.1f, \"broker_cpu_ms\": %.1f, \"client_cpu_ms\": %.1f, "
                        + "\"rounds_ms\": %s",
                wall[rounds / 2],
                (double) cpu / rounds,
                (double) clientCpu / rounds,
                Arrays.toString(wall));
    }

    /** The CPU time of the broker and its child processes, once it has stopped growing. */
    static long quietBrokerCpuMs() throws Exception {
        ProcessHandle broker = ProcessHandle.of(brokerPid).orElseThrow();
        long last = -1;
        for (int tries = 0; tries < 2000; tries++) {
            long now = cpuMs(broker) + broker.descendants().mapToLong(JmsBench::cpuMs).sum();
            if (now == last) break;
            last = now;
            Thread.sleep(30);
        }
        return last;
    }

    static long cpuMs(ProcessHandle process) {
        return process.info().totalCpuDuration().map(java.time.Duration::toMillis).orElse(0L);
    }

    static Session open(List<Connection> connections, String clientId) throws JMSException {
        Connection connection = factories.apply(url).createConnection();
        if (clientId != null) connection.setClientID(clientId);
        connection.start();
        connections.add(connection);
        return connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
    }

    static Destination destination(Session session, Kind kind, String name) throws JMSException {
        return kind == Kind.QUEUE ? session.createQueue(name) : session.createTopic(name);
    }

    static void send(Session session, MessageProducer producer, int count) throws JMSException {
        for (int i = 0; i < count; i++) producer.send(session.createTextMessage(BODY));
    }

    static void drain(MessageConsumer consumer, int count) throws JMSException {
        for (int i = 0; i < count; i++) {
            if (consumer.receive(30_000) == null)
                throw new AssertionError("only " + i + " of " + count + " delivered");
        }
        consumer.close();
    }
}
