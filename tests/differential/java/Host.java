import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.lang.reflect.Field;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import org.apache.activemq.broker.*;
import org.apache.activemq.broker.region.*;
import org.apache.activemq.broker.region.Queue;
import org.apache.activemq.broker.region.cursors.PendingList;
import org.apache.activemq.selector.SelectorParser;
import org.apache.activemq.store.kahadb.KahaDBPersistenceAdapter;

/**
 * Runs one ActiveMQ after another from an activemq.xml, and tells when it has nothing left to do.
 * Each line of input is a request in JSON, and is answered by a line.
 */
public class Host {
    /** ActiveMQ dispatches, writes and closes connections on this pool. */
    static class Tasks extends ThreadPoolExecutor {
        final AtomicInteger unfinished = new AtomicInteger();

        Tasks() {
            super(0, Integer.MAX_VALUE, 30, TimeUnit.SECONDS, new SynchronousQueue<>());
        }

        @Override
        public void execute(Runnable task) {
            unfinished.incrementAndGet();
            super.execute(task);
        }

        @Override
        protected void afterExecute(Runnable task, Throwable failure) {
            unfinished.decrementAndGet();
        }
    }

    BrokerService broker;
    Tasks tasks;

    Object start(String configuration, String data, boolean withAll) throws Exception {
        SelectorParser.clearCache();  // as in a new JVM
        BrokerFactory.setStartDefault(false);
        broker = BrokerFactory.createBroker("xbean:file:" + configuration + "?validate=false");
        broker.setUseJmx(false);
        broker.setUseShutdownHook(false);
        broker.setDataDirectory(data);
        broker.getTaskRunnerFactory().setExecutor(tasks = new Tasks());
        KahaDBPersistenceAdapter store = new KahaDBPersistenceAdapter();
        store.setDirectory(new File(data, "kahadb"));
        store.setJournalMaxFileLength(1 << 20);
        store.setJournalDiskSyncStrategy("never");
        store.setEnableIndexDiskSyncs(false);
        // Otherwise a pool of the store's own would still be writing when the broker's is idle.
        store.setConcurrentStoreAndDispatchQueues(false);
        broker.setPersistenceAdapter(store);
        TransportConnector openwire = broker.addConnector("tcp://127.0.0.1:0");
        TransportConnector stomp =
                broker.addConnector("stomp://127.0.0.1:0?transport.tcpNoDelay=true");
        TransportConnector mqtt = withAll ? broker.addConnector("mqtt://127.0.0.1:0") : null;
        String amqpUri = "amqp://127.0.0.1:0?transport.tcpNoDelay=true&transport.transformer=jms";
        TransportConnector amqp = withAll ? broker.addConnector(amqpUri) : null;
        broker.start();
        return Map.of(
                "amqp", withAll ? amqp.getConnectUri().getPort() : 0,
                "mqtt", withAll ? mqtt.getConnectUri().getPort() : 0,
                "openwire", openwire.getConnectUri().getPort(),
                "stomp", stomp.getConnectUri().getPort());
    }

    Object settle(int connections, boolean sweep) throws Exception {
        RegionBroker regions = (RegionBroker) broker.getRegionBroker();
        while (regions.getClients().length != connections) {
            LockSupport.parkNanos(100_000);
        }
        awaitTasks();
        if (sweep) {
            for (BaseDestination destination : destinations(regions)) {
                ((Runnable) field(destination, "expireMessagesWork")).run();
                awaitTasks();
            }
        }
        Map<String, Integer> queues = new TreeMap<>();
        for (BaseDestination destination : destinations(regions)) {
            if (destination instanceof Queue queue) {
                // Its statistics also count down for a retained message, which never lay in it.
                PendingList pagedIn = (PendingList) field(queue, "pagedInMessages");
                queues.put(queue.getName(), queue.getMessages().size() + pagedIn.size());
            }
        }
        List<String> subscriptions = new ArrayList<>();
        ((TopicRegion) regions.getTopicRegion()).getDurableSubscriptions().keySet()
                .forEach(key -> subscriptions.add(key.toString()));
        return Map.of("queues", queues, "subscriptions", subscriptions);
    }

    static Object field(Object owner, String name) throws ReflectiveOperationException {
        Field field = owner.getClass().getDeclaredField(name);
        field.setAccessible(true);
        return field.get(owner);
    }

    void awaitTasks() {
        while (tasks.unfinished.get() > 0) {
            LockSupport.parkNanos(100_000);
        }
    }

    static List<BaseDestination> destinations(RegionBroker regions) {
        List<BaseDestination> all = new ArrayList<>();
        for (Destination each : regions.getDestinationMap().values()) {
            all.add(each instanceof DestinationFilter filter
                    ? filter.getAdaptor(BaseDestination.class)
                    : (BaseDestination) each);
        }
        all.sort(Comparator.comparing(each -> each.getActiveMQDestination().getQualifiedName()));
        return all;
    }

    Object answer(JsonNode request) throws Exception {
        switch (request.get("verb").asText()) {
            case "start":
                return start(
                        request.get("configuration").asText(),
                        request.get("data").asText(),
                        request.has("every"));
            case "settle":
                return settle(request.get("connections").asInt(), request.get("sweep").asBoolean());
            case "checkpoint":
                broker.getPersistenceAdapter().checkpoint(false);
                return Map.of();
            default:
                broker.stop();
                broker.waitUntilStopped();
                return Map.of();
        }
    }

    public static void main(String[] arguments) throws Exception {
        Host host = new Host();
        ObjectMapper json = new ObjectMapper();
        try (Scanner input = new Scanner(System.in)) {
            while (input.hasNextLine()) {
                Object answer = host.answer(json.readTree(input.nextLine()));
                System.out.println(json.writeValueAsString(answer));
            }
        } catch (Throwable failure) {
            failure.printStackTrace();
        }
        Runtime.getRuntime().halt(0);
    }
}
