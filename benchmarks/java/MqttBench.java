import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.BitSet;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;

/**
 * The MQTT workloads, over 3.1.1, which every peer speaks.
 *
 * <p>Usage and output are JmsBench's, with the MQTT port for the URL. Each workload's name ends in
 * its size, which may be any: mqtt-sessions-500. A message that is missing, repeated, out of order
 * or at the wrong QoS fails the workload.
 */
public class MqttBench {
    /** With 50 connections being set up at once, Artemis times out and drops them. */
    static final int REQUESTS_AT_ONCE = 8;

    static final int RETAINED_A_SITE = 1000;
    static final int LOOKUPS = 600;
    static final List<MqttClient> clients = new ArrayList<>();
    static long received;

    interface Request {
        void make(int index) throws IOException;
    }

    public static void main(String[] args) {
        Map<String, JmsBench.Workload> chosen = new HashMap<>();
        for (String name : List.of(args).subList(2, args.length))
            chosen.put(name, () -> run(name));
        JmsBench.runChosen(chosen, args);
    }

    static String run(String name) throws Exception {
        int dash = name.lastIndexOf('-');
        int size = Integer.parseInt(name.substring(dash + 1));
        String result =
                switch (name.substring(0, dash)) {
                    case "mqtt-publishers" -> live(name, 1, size, 250, Math.min(4, size), 1, 3);
                    case "mqtt-sessions" -> live(name, 1, 1, 50, 1, size, 3);
                    case "mqtt-fan-out" -> live(name, 0, 1, 100, 1, size, 7);
                    case "idle" -> idle(size);
                    case "retain" -> retain(size);
                    case "look-up" -> lookUp(size);
                    case "collect" -> collect(size);
                    default -> throw new IllegalArgumentException("no workload " + name);
                };
        // Whatever came too often would be ahead of these answers.
        pingAll();
        for (MqttClient client : clients) client.close();
        clients.clear();
        return result;
    }

    /**
     * Each publisher has a topic of its own in one of the sites, and each site has its subscribers.
     * At QoS 1 their sessions are persistent, and a publisher waits for each PUBACK.
     */
    static String live(
            String name, int qos, int publishers, int each, int sites, int perSite, int rounds)
            throws Exception {
        List<MqttClient> subscribers = connect(name + "-in-", sites * perSite, qos > 0);
        inBatches(
                subscribers.size(),
                index -> {
                    subscribers.get(index).listener = inOrder(publishers, qos);
                    subscribers.get(index).subscribe(name + "/" + index % sites + "/+", qos);
                });
        List<Publisher> senders = new ArrayList<>();
        for (MqttClient client : connect(name + "-out-", publishers, false)) {
            int source = senders.size();
            senders.add(new Publisher(client, name + "/" + source % sites + "/" + source, source));
        }
        long perRound = (long) publishers * each * perSite;
        return JmsBench.measure(
                rounds,
                () -> received = 0,
                () -> {
                    for (Publisher sender : senders) sender.start(each, qos);
                    MqttClient.runUntil(() -> received == perRound && MqttClient.unanswered == 0);
                });
    }

    static class Publisher {
        final MqttClient client;
        final String topic;
        final int source;
        int sent;

        Publisher(MqttClient client, String topic, int source) {
            this.client = client;
            this.topic = topic;
            this.source = source;
        }

        void start(int count, int qos) throws IOException {
            int end = sent + count;
            client.onConfirmed =
                    () -> {
                        if (sent < end) client.publish(topic, qos, false, source, sent++);
                    };
            for (int n = qos == 0 ? count : 1; n > 0; n--) {
                client.onConfirmed.run();
                client.flush();
            }
        }
    }

    static MqttClient.Listener inOrder(int sources, int wantedQos) {
        int[] due = new int[sources];
        return (source, number, qos, retained) -> {
            if (number != due[source] || qos != wantedQos)
                throw new AssertionError(
                        "got message " + number + " at QoS " + qos + " in place of " + due[source]);
            due[source]++;
            received++;
        };
    }

    /** The broker's memory with that many connections, and then with a subscription for each. */
    static String idle(int count) throws Exception {
        List<MqttClient> devices = connect("device-", count, false);
        pingAll();
        long connected = brokerResidentMb();
        inBatches(count, index -> devices.get(index).subscribe("commands/" + index, 0));
        long subscribed = brokerResidentMb();
        MqttClient sender = connect("sender-", 1, false).get(0);
        for (MqttClient device : devices) device.listener = inOrder(1, 0);
        for (int index = 0; index < count; index++)
            sender.publish("commands/" + index, 0, false, 0, 0);
        sender.flush();
        MqttClient.runUntil(() -> received == count);
        return "\"connected_mb\": " + connected + ", \"subscribed_mb\": " + subscribed;
    }

    static long brokerResidentMb() throws Exception {
        String status = Files.readString(Path.of("/proc/" + JmsBench.brokerPid + "/status"));
        return Long.parseLong(status.replaceAll("(?s).*VmRSS:\\s*(\\d+).*", "$1")) / 1024;
    }

    static String retainedTopic(int number) {
        return "sites/" + number / RETAINED_A_SITE + "/" + number % RETAINED_A_SITE;
    }

    /** 32 publishers, with 16 messages of QoS 1 under way each. */
    static String retain(int count) throws Exception {
        List<MqttClient> publishers = connect("retainer-", 32, false);
        int[] sent = {0};
        long start = System.nanoTime();
        for (MqttClient client : publishers) {
            client.onConfirmed =
                    () -> {
                        if (sent[0] < count)
                            client.publish(retainedTopic(sent[0]), 1, true, 0, sent[0]++);
                    };
            for (int n = 0; n < 16; n++) client.onConfirmed.run();
            client.flush();
        }
        MqttClient.awaitAnswers();
        return "\"retained_per_s\": " + count * 1e9 / (System.nanoTime() - start);
    }

    /** The median time from a SUBSCRIBE, to a topic picked at random, to its retained message. */
    static String lookUp(int count) throws Exception {
        MqttClient client = connect("reader-", 1, false).get(0);
        int[] numbers =
                new Random(1).ints(0, count).distinct().limit(Math.min(count, LOOKUPS)).toArray();
        long[] times = new long[numbers.length];
        for (int i = 0; i < numbers.length; i++)
            times[i] = fetchRetained(client, retainedTopic(numbers[i]), numbers[i], numbers[i] + 1);
        // The first half warms up.
        Arrays.sort(times, times.length / 2, times.length);
        return "\"answer_us\": " + times[times.length * 3 / 4] / 1e3;
    }

    /** Every retained message is there. */
    static String collect(int count) throws Exception {
        MqttClient client = connect("collector-", 1, false).get(0);
        for (int from = 0; from < count; from += RETAINED_A_SITE) {
            String filter = "sites/" + from / RETAINED_A_SITE + "/+";
            fetchRetained(client, filter, from, Math.min(count, from + RETAINED_A_SITE));
        }
        return "\"collected\": " + count;
    }

    /** Returns the nanoseconds until the messages with these numbers had come, each once. */
    static long fetchRetained(MqttClient client, String filter, int from, int to)
            throws IOException {
        BitSet missing = new BitSet();
        missing.set(0, to - from);
        client.listener =
                (source, number, qos, retained) -> {
                    if (!retained || number < from || !missing.get(number - from))
                        throw new AssertionError(filter + " brought message " + number);
                    missing.clear(number - from);
                };
        long start = System.nanoTime();
        client.subscribe(filter, 0);
        MqttClient.runUntil(missing::isEmpty);
        long time = System.nanoTime() - start;
        MqttClient.awaitAnswers();
        return time;
    }

    static List<MqttClient> connect(String prefix, int count, boolean persistent)
            throws IOException {
        List<MqttClient> made = new ArrayList<>();
        inBatches(count, index -> made.add(new MqttClient(prefix + index, persistent)));
        clients.addAll(made);
        return made;
    }

    static void pingAll() throws IOException {
        inBatches(clients.size(), index -> clients.get(index).ping());
    }

    static void inBatches(int count, Request request) throws IOException {
        for (int index = 0; index < count; index++) {
            request.make(index);
            MqttClient.runUntil(() -> MqttClient.unanswered < REQUESTS_AT_ONCE);
        }
        MqttClient.awaitAnswers();
    }
}
