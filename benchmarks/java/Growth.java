import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import javax.jms.BytesMessage;
import javax.jms.Connection;
import javax.jms.DeliveryMode;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.Topic;
import org.apache.activemq.ActiveMQConnectionFactory;

/**
 * The steps of the growth workloads, which growth.py puts together.
 *
 * <p>Usage: Growth URL BROKER_PID STEP SIZE. Prints one JSON object.
 */
public class Growth {
    static final String NAME = "growth";
    static final int FANNED_OUT = 20;
    static final int PUBLISHES = 300;
    static final int PUBLISH_ROUNDS = 3;
    static final int REGIONS = 100;
    static final int SUBSCRIBING_CONNECTIONS = 20;
    static final List<Connection> connections = Collections.synchronizedList(new ArrayList<>());

    public static void main(String[] args) {
        int size = Integer.parseInt(args[3]);
        Map<String, JmsBench.Workload> steps = new LinkedHashMap<>();
        steps.put("fan-out", () -> fanOut(size));
        steps.put("subscribe", () -> subscribe(size, false));
        steps.put("subscribe-selectively", () -> subscribe(size, true));
        steps.put("publish", Growth::publish);
        steps.put("collect", () -> collect(false));
        steps.put("collect-selectively", () -> collect(true));
        steps.put("fill", () -> fill(NAME, size));
        steps.put("drain", () -> drain(NAME, size));
        steps.put("destinations", () -> destinations(size));
        steps.put("bodies", () -> bodies(size));
        steps.put("compressed", () -> compressed(size));
        steps.put("lone-sends", Growth::loneSends);
        steps.put("latency", () -> Latency.measure(size));
        steps.replaceAll(
                (name, step) ->
                        () -> {
                            String result = step.run();
                            for (Connection connection : connections) connection.close();
                            return result;
                        });
        JmsBench.runChosen(steps, Arrays.copyOf(args, 3));
    }

    /** The sends of queue-1, with nobody to deliver to. */
    static String loneSends() throws Exception {
        Session session = JmsBench.open(connections, null);
        MessageProducer producer = session.createProducer(session.createQueue(NAME));
        return JmsBench.measure(30, () -> {}, () -> JmsBench.send(session, producer, 100));
    }

    static String fanOut(int subscribers) throws Exception {
        // Listeners run on the connections' own threads, which halves the threads needed.
        JmsBench.url += "?jms.alwaysSessionAsync=false";
        int rounds = Math.max(1, Math.min(15, 1500 / subscribers));
        return JmsBench.live(JmsBench.Kind.TOPIC, subscribers, 1, FANNED_OUT, true, rounds)
                + units(FANNED_OUT * subscribers);
    }

    static String subscribe(int subscriptions, boolean selective) throws Exception {
        List<Callable<Void>> tasks = new ArrayList<>();
        for (int i = 0; i < SUBSCRIBING_CONNECTIONS; i++) {
            int first = i;
            Session session = JmsBench.open(connections, NAME + first);
            tasks.add(
                    () -> {
                        for (int n = first; n < subscriptions; n += SUBSCRIBING_CONNECTIONS)
                            subscription(session, n, selective).close();
                        return null;
                    });
        }
        long start = System.nanoTime();
        for (Future<Void> task : Executors.newCachedThreadPool().invokeAll(tasks)) task.get();
        return elapsed(start);
    }

    static MessageConsumer subscription(Session session, int number, boolean selective)
            throws JMSException {
        // Each selector has a text of its own, so a broker cannot share them.
        String selector = "region = " + number % REGIONS + " OR account = " + number;
        return session.createDurableSubscriber(
                session.createTopic(NAME), "s" + number, selective ? selector : null, false);
    }

    static String publish() throws Exception {
        Session session = JmsBench.open(connections, null);
        MessageProducer producer = session.createProducer(session.createTopic(NAME));
        String timing =
                JmsBench.measure(
                        PUBLISH_ROUNDS,
                        () -> {},
                        () -> {
                            for (int n = 0; n < PUBLISHES; n++) {
                                Message message = session.createTextMessage(JmsBench.BODY);
                                message.setIntProperty("region", n % REGIONS);
                                producer.send(message);
                            }
                        });
        return timing + units(PUBLISHES) + ", \"published\": " + 2 * PUBLISH_ROUNDS * PUBLISHES;
    }

    /** Checks that the first of the absent subscribers gets its share of what was published. */
    static String collect(boolean selective) throws Exception {
        MessageConsumer consumer = subscription(JmsBench.open(connections, NAME + 0), 0, selective);
        return takeExactly(consumer, 2 * PUBLISH_ROUNDS * PUBLISHES / (selective ? REGIONS : 1));
    }

    static String fill(String name, int messages) throws Exception {
        Connection connection = new ActiveMQConnectionFactory(JmsBench.url).createConnection();
        connection.setClientID(name);
        Session session = connection.createSession(true, Session.SESSION_TRANSACTED);
        Topic topic = session.createTopic(name);
        session.createDurableSubscriber(topic, "s").close();
        MessageProducer producer = session.createProducer(topic);
        String body = "x".repeat(1024);
        long start = System.nanoTime();
        for (int n = 1; n <= messages; n++) {
            producer.send(session.createTextMessage(body));
            if (n % 1000 == 0 || n == messages) session.commit();
        }
        connection.close();
        return elapsed(start);
    }

    static String drain(String name, int messages) throws Exception {
        Session session = JmsBench.open(connections, name);
        return takeExactly(
                session.createDurableSubscriber(session.createTopic(name), "s"), messages);
    }

    /** 10,000 messages a round, in commits of 100, spread over queues that each have a consumer. */
    static String destinations(int count) throws Exception {
        int perRound = 10_000;
        Semaphore delivered = new Semaphore(0);
        Session receiver = JmsBench.open(connections, null);
        Queue[] queues = new Queue[count];
        // The client searches a session's consumers one by one, so sessions are kept small.
        for (int i = 0; i < count; i++) {
            if (i % 100 == 0) receiver = JmsBench.open(connections, null);
            queues[i] = receiver.createQueue(NAME + "." + i);
            receiver.createConsumer(queues[i]).setMessageListener(message -> delivered.release());
        }
        Session sender = connections.get(0).createSession(true, Session.SESSION_TRANSACTED);
        MessageProducer producer = sender.createProducer(null);
        String timing =
                JmsBench.measure(
                        2,
                        () -> {},
                        () -> {
                            for (int n = 1; n <= perRound; n++) {
                                producer.send(
                                        queues[n % count], sender.createTextMessage(JmsBench.BODY));
                                if (n % 100 == 0) sender.commit();
                            }
                            if (!delivered.tryAcquire(perRound, 120, TimeUnit.SECONDS))
                                throw new AssertionError("too few delivered");
                        });
        if (delivered.availablePermits() > 0) throw new AssertionError("too many delivered");
        return timing + units(perRound);
    }

    /** 50 MB a round, one message in flight at a time. */
    static String bodies(int kilobytes) throws Exception {
        byte[] body = new byte[kilobytes * 1000];
        new Random(1).nextBytes(body);
        int messages = Math.max(1, 50_000 / kilobytes);
        Session sender = JmsBench.open(connections, null);
        Queue queue = sender.createQueue(NAME);
        MessageProducer producer = sender.createProducer(queue);
        MessageConsumer consumer = JmsBench.open(connections, null).createConsumer(queue);
        byte[] received = new byte[body.length];
        String timing =
                JmsBench.measure(
                        2,
                        () -> {},
                        () -> {
                            for (int n = 0; n < messages; n++) {
                                BytesMessage message = sender.createBytesMessage();
                                message.writeBytes(body);
                                producer.send(message);
                                int length =
                                        ((BytesMessage) consumer.receive(60_000))
                                                .readBytes(received);
                                if (length != body.length || !Arrays.equals(body, received))
                                    throw new AssertionError("the body changed");
                            }
                        });
        return timing + units(messages * kilobytes / 1000);
    }

    /** Non-persistent messages of 4 MB, which are a few KB on the wire. */
    static String compressed(int messages) throws Exception {
        JmsBench.url += "?jms.useCompression=true&jms.alwaysSyncSend=true";
        Session session = JmsBench.open(connections, null);
        MessageProducer producer = session.createProducer(session.createTopic(NAME));
        producer.setDeliveryMode(DeliveryMode.NON_PERSISTENT);
        BytesMessage message = session.createBytesMessage();
        message.writeBytes(new byte[4 << 20]);
        long start = System.nanoTime();
        for (int n = 0; n < messages; n++) producer.send(message);
        return elapsed(start);
    }

    static String takeExactly(MessageConsumer consumer, int count) throws JMSException {
        long start = System.nanoTime();
        for (int i = 0; i < count; i++) {
            if (consumer.receive(60_000) == null)
                throw new AssertionError("only " + i + " of " + count + " delivered");
        }
        String result = elapsed(start);
        if (consumer.receive(100) != null) throw new AssertionError("too many delivered");
        return result;
    }

    static String elapsed(long start) {
        return "\"ms\": " + (System.nanoTime() - start) / 1e6;
    }

    static String units(int count) {
        return ", \"units\": " + count;
    }
}
