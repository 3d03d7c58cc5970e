import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Semaphore;
import javax.jms.Connection;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Session;
import org.apache.activemq.ActiveMQConnectionFactory;

/**
 * Producers and consumers that never stop, on a failover: URL, and a record of what they saw.
 *
 * <p>Any line of input is answered once all of them have made progress. "finish" ends the run.
 */
public class Traffic {
    static final int PRODUCERS = 3;
    static final int PROGRESS = 40;
    static final Map<String, Semaphore> progress = new ConcurrentHashMap<>();
    static volatile boolean finishing;
    static String url;

    interface Work {
        void run() throws Exception;
    }

    public static void main(String[] arguments) throws Exception {
        url = arguments[0];
        // It stays away until the end, and so sees exactly what was stored.
        Session witness = open("witness", Session.AUTO_ACKNOWLEDGE, false);
        subscribe(witness).close();

        List<Thread> threads = new ArrayList<>();
        threads.add(consume("stock", subscribe(open("stock", Session.AUTO_ACKNOWLEDGE, true))));
        threads.add(consume("auto", subscribe(open("auto", Session.AUTO_ACKNOWLEDGE, false))));
        threads.add(consume("lazy", subscribe(open("lazy", Session.DUPS_OK_ACKNOWLEDGE, false))));
        Session worker = open("worker", Session.AUTO_ACKNOWLEDGE, false);
        threads.add(consume("worker", worker.createConsumer(worker.createQueue("orders"))));
        CountDownLatch sending = new CountDownLatch(PRODUCERS);
        for (int i = 0; i < PRODUCERS; i++) produce("p" + i, sending);

        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        while (!input.readLine().equals("finish")) {
            progress.values().forEach(Semaphore::drainPermits);
            for (Semaphore each : progress.values()) each.acquire(PROGRESS);
            System.out.println("moving");
        }
        finishing = true;
        sending.await();
        threads.add(consume("witness", subscribe(witness)));
        for (Thread thread : threads) thread.join();
        System.exit(0);
    }

    /** With `hideRepeats`, which is the default, the client drops what it has seen lately. */
    static Session open(String clientId, int mode, boolean hideRepeats) throws JMSException {
        ActiveMQConnectionFactory factory = new ActiveMQConnectionFactory(url);
        factory.setCheckForDuplicates(hideRepeats);
        Connection connection = factory.createConnection();
        connection.setClientID(clientId);
        connection.start();
        return connection.createSession(false, mode);
    }

    static MessageConsumer subscribe(Session session) throws JMSException {
        return session.createDurableSubscriber(session.createTopic("users"), "sub");
    }

    static void produce(String name, CountDownLatch sending) throws JMSException {
        Session session = open(name, Session.AUTO_ACKNOWLEDGE, true);
        MessageProducer toTopic = session.createProducer(session.createTopic("users"));
        MessageProducer toQueue = session.createProducer(session.createQueue("orders"));
        start(name, () -> {
            boolean last = false;
            for (int number = 0; !last; number++) {
                last = finishing;
                for (MessageProducer producer : List.of(toTopic, toQueue)) {
                    Message message = session.createTextMessage("x".repeat(500));
                    message.setStringProperty("producer", name);
                    message.setIntProperty("number", number);
                    message.setBooleanProperty("last", last);
                    producer.send(message);
                }
                System.out.println("confirmed " + name + " " + number);
                progress.get(name).release();
            }
            sending.countDown();
        });
    }

    static Thread consume(String name, MessageConsumer consumer) {
        return start(name, () -> {
            for (int ended = 0; ended < PRODUCERS; ) {
                Message message = consumer.receive();
                System.out.println("received " + name + " " + message.getStringProperty("producer")
                        + " " + message.getIntProperty("number") + " " + message.getJMSRedelivered());
                if (message.getBooleanProperty("last")) ended++;
                progress.get(name).release();
            }
        });
    }

    static Thread start(String name, Work work) {
        progress.put(name, new Semaphore(0));
        Thread thread = new Thread(() -> {
            try {
                work.run();
            } catch (Exception failure) {
                failure.printStackTrace();
                System.exit(1);
            }
        }, name);
        thread.start();
        return thread;
    }
}
