package org.apache.activemq;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.lang.reflect.Field;
import java.net.Socket;
import java.util.*;
import java.util.concurrent.CopyOnWriteArrayList;
import javax.jms.*;
import javax.jms.Message;
import org.apache.activemq.command.*;

/**
 * Takes a script's steps with the stock client. Each line of input is a request in JSON, and is
 * answered by a line. It is in the client's package so that it can look into a consumer's buffers.
 */
public class Driver {
    static final Map<String, Integer> MODES = Map.of(
            "auto", Session.AUTO_ACKNOWLEDGE,
            "optimized", Session.AUTO_ACKNOWLEDGE,
            "client", Session.CLIENT_ACKNOWLEDGE,
            "dups_ok", Session.DUPS_OK_ACKNOWLEDGE,
            "individual", ActiveMQSession.INDIVIDUAL_ACKNOWLEDGE,
            "transacted", Session.SESSION_TRANSACTED);

    final Map<String, ActiveMQConnection> connections = new HashMap<>();
    final Map<String, Socket> sockets = new HashMap<>();
    final Map<String, ActiveMQSession> sessions = new HashMap<>();
    final Map<Session, MessageProducer> producers = new HashMap<>();
    final Map<Session, Boolean> optimized = new HashMap<>();
    final Map<String, ActiveMQMessageConsumer> consumers = new HashMap<>();
    // What each program was given: by `identity`, the latest, all, and since the last look.
    final Map<String, Map<String, ActiveMQMessage>> received = new HashMap<>();
    final Map<String, ActiveMQMessage> latest = new HashMap<>();
    final Map<String, List<Object>> given = new HashMap<>();
    final Map<String, List<Object>> taken = new HashMap<>();
    final Map<String, List<String>> errors = new HashMap<>();  // by connection
    final List<String> failures = new ArrayList<>();  // of steps

    void perform(String verb, String who, JsonNode step) throws Exception {
        switch (verb) {
            case "connect" -> connect(who, step);
            case "disconnect" -> connections.remove(who).close();
            case "cut" -> cut(who);
            case "session" -> openSession(who, step);
            case "end" -> sessions.remove(who).close();
            case "commit" -> sessions.get(who).commit();
            case "rollback" -> sessions.get(who).rollback();
            case "recover" -> sessions.get(who).recover();
            case "unsubscribe" -> sessions.get(who).unsubscribe(step.get("durable").asText());
            case "send" -> send(sessions.get(who), compose(sessions.get(who), step), step);
            case "forward" -> send(consumers.get(who).session, latest.remove(who), step);
            case "subscribe" -> subscribe(who, step);
            case "receive" -> receive(who, step.path("count").asInt(1));
            case "ack" -> received.get(who).get(step.get("handle").asText()).acknowledge();
            case "close" -> consumers.get(who).close();
            default -> throw new IllegalArgumentException("There is no step " + verb);
        }
    }

    void connect(String who, JsonNode step) throws JMSException {
        ActiveMQConnectionFactory factory = new ActiveMQConnectionFactory(
                "tcp://127.0.0.1:" + step.get("port") + "?wireFormat.maxInactivityDuration=0");
        RedeliveryPolicy policy = factory.getRedeliveryPolicy();
        policy.setInitialRedeliveryDelay(0);
        policy.setRedeliveryDelay(0);
        policy.setMaximumRedeliveries(
                step.path("redeliveries").asInt(RedeliveryPolicy.DEFAULT_MAXIMUM_REDELIVERIES));
        factory.setOptimizeAcknowledgeTimeOut(0);
        ActiveMQConnection connection =
                (ActiveMQConnection) factory.createConnection(step.path("user").textValue(), null);
        if (step.has("client_id")) {
            connection.setClientID(step.get("client_id").asText());
        }
        List<String> heard = new CopyOnWriteArrayList<>();
        connection.setExceptionListener(failure -> heard.add(failure.toString()));
        connection.setClientInternalExceptionListener(failure -> heard.add(failure.toString()));
        errors.put(who, heard);
        sockets.put(who, connection.getTransport().narrow(Socket.class));
        connection.start();
        connections.put(who, connection);
    }

    void cut(String who) throws IOException {
        // Nothing more is heard of it, whenever its threads find that the socket is gone.
        errors.remove(who);
        sockets.remove(who).close();
        try {
            connections.remove(who).close();
        } catch (JMSException expected) {
            // It has freed its threads all the same.
        }
    }

    void openSession(String who, JsonNode step) throws JMSException {
        int mode = MODES.get(step.path("ack").asText("auto"));
        ActiveMQSession session = (ActiveMQSession) connections.get(step.get("on").asText())
                .createSession(mode == Session.SESSION_TRANSACTED, mode);
        // The thread that reads the socket then fills the buffers, so a round trip waits for that.
        session.setSessionAsyncDispatch(false);
        sessions.put(who, session);
        producers.put(session, session.createProducer(null));
        optimized.put(session, step.path("ack").asText().equals("optimized"));
    }

    static ActiveMQMessage compose(Session session, JsonNode step) throws JMSException {
        Message message = session.createTextMessage("message " + step.get("number").asText());
        if (step.has("colour")) {
            message.setStringProperty("colour", step.get("colour").asText());
        }
        if (step.has("size")) {
            message.setIntProperty("size", step.get("size").asInt());
        }
        if (step.has("group")) {
            message.setStringProperty("JMSXGroupID", step.get("group").asText());
            message.setIntProperty("JMSXGroupSeq", step.path("sequence").asInt(0));
        }
        if (step.has("retain")) {
            message.setBooleanProperty("ActiveMQ.Retain", true);
        }
        if (step.has("claims_user")) {
            ((ActiveMQMessage) message).setUserID(step.get("claims_user").asText());
        }
        return (ActiveMQMessage) message;
    }

    void send(Session session, ActiveMQMessage message, JsonNode step) throws JMSException {
        message.setJMSCorrelationID(step.get("number").asText());
        producers.get(session).send(
                destination(step.get("to").asText()),
                message,
                step.has("transient") ? DeliveryMode.NON_PERSISTENT : DeliveryMode.PERSISTENT,
                step.path("priority").asInt(Message.DEFAULT_PRIORITY),
                step.path("ttl_ms").asLong(0));
    }

    void subscribe(String who, JsonNode step) throws JMSException {
        StringJoiner options = new StringJoiner("&", "?", "").setEmptyValue("");
        for (String option : List.of("prefetch", "priority", "exclusive", "retroactive")) {
            if (step.has(option)) {
                String name = option.replace("prefetch", "prefetchSize");
                options.add("consumer." + name + "=" + step.get(option).asText());
            }
        }
        ActiveMQSession session = sessions.get(step.get("in").asText());
        session.connection.setOptimizeAcknowledge(optimized.get(session));
        Destination source = destination(step.get("to").asText() + options);
        String selector = step.path("selector").textValue();
        boolean noLocal = step.has("no_local");
        MessageConsumer consumer = step.has("durable")
                ? session.createDurableSubscriber(
                        (Topic) source, step.get("durable").asText(), selector, noLocal)
                : session.createConsumer(source, selector, noLocal);
        consumers.put(who, (ActiveMQMessageConsumer) consumer);
        received.put(who, new HashMap<>());
        given.put(who, new ArrayList<>());
    }

    void receive(String who, int count) throws Exception {
        ActiveMQMessageConsumer consumer = consumers.get(who);
        if (consumer.info.getPrefetchSize() == 0) {
            receive(who, consumer, count);
            return;
        }
        // What these receives make the broker send must not slip in between them. Under a policy's
        // prefetch of 0 the client asks for a message, but does not wait for the answer.
        synchronized (consumer.unconsumedMessages.getMutex()) {
            receive(who, consumer, consumer.info.getCurrentPrefetchSize() == 0 ? 1 : count);
        }
    }

    void receive(String who, ActiveMQMessageConsumer consumer, int count) throws Exception {
        Map<String, Integer> counts = new HashMap<>();
        for (MessageDispatch each : prefetched(consumer)) {
            counts.put(identity(each.getMessage()), each.getRedeliveryCounter());
        }
        ActiveMQMessage message;
        while (count-- > 0 && (message = (ActiveMQMessage) consumer.receiveNoWait()) != null) {
            received.get(who).put(identity(message), message);
            latest.put(who, message);
            Object described = describe(
                    message, counts.getOrDefault(identity(message), message.getRedeliveryCounter()));
            given.get(who).add(described);
            taken.computeIfAbsent(who, name -> new ArrayList<>()).add(described);
        }
    }

    /** Whatever either side has written so far has been handled once this returns. */
    void roundTrip() throws JMSException {
        for (ActiveMQConnection connection : connections.values()) {
            connection.syncSendPacket(new FlushCommand());
        }
    }

    Object look() throws Exception {
        consumers.values().removeIf(each -> each.unconsumedMessages.isClosed());
        Map<String, Object> holdings = new HashMap<>();
        for (Map.Entry<String, ActiveMQMessageConsumer> each : consumers.entrySet()) {
            List<Object> described = describe(each.getValue().deliveredMessages);
            Collections.reverse(described);
            // A lazy subscriber keeps no list, only the acknowledgement that it has yet to send.
            Object pending = field(each.getValue(), ActiveMQMessageConsumer.class, "pendingAck");
            if (pending instanceof MessageAck ack && ack.isStandardAck()) {
                List<Object> all = given.get(each.getKey());
                described = all.subList(all.size() - ack.getMessageCount(), all.size());
            }
            holdings.put(each.getKey(), Map.of(
                    "prefetched", describe(prefetched(each.getValue())),
                    "unacknowledged", described,
                    "taken", taken.getOrDefault(each.getKey(), List.of())));
        }
        errors.values().forEach(failures::addAll);
        Object view = Map.of("holdings", holdings, "errors", List.copyOf(failures));
        taken.clear();
        failures.clear();
        return view;
    }

    @SuppressWarnings("unchecked")
    static List<MessageDispatch> prefetched(ActiveMQMessageConsumer consumer) throws Exception {
        List<MessageDispatch> buffer = (List<MessageDispatch>)
                field(consumer.unconsumedMessages, FifoMessageDispatchChannel.class, "list");
        synchronized (consumer.unconsumedMessages.getMutex()) {
            return buffer.stream().filter(each -> each.getMessage() != null).toList();
        }
    }

    static Object field(Object owner, Class<?> declaring, String name) throws Exception {
        Field field = declaring.getDeclaredField(name);
        field.setAccessible(true);
        return field.get(owner);
    }

    static List<Object> describe(List<MessageDispatch> dispatches) throws Exception {
        List<Object> all = new ArrayList<>();
        for (MessageDispatch each : dispatches) {
            all.add(describe((ActiveMQMessage) each.getMessage(), each.getRedeliveryCounter()));
        }
        return all;
    }

    /** The broker gave it `redeliveries`, to which the client has added its own rollbacks. */
    static Object describe(ActiveMQMessage message, int redeliveries) throws Exception {
        Map<String, String> headers = new TreeMap<>();
        message.getProperties().forEach((name, value) -> headers.put(name, String.valueOf(value)));
        headers.put("body", ((TextMessage) message.copy()).getText());
        headers.put("correlation-id", message.getJMSCorrelationID());
        headers.put("destination", name(message.getDestination()));
        headers.put("original-destination", name(message.getOriginalDestination()));
        headers.put("persistent", message.isPersistent() ? "true" : null);
        headers.put("priority", String.valueOf(message.getJMSPriority()));
        headers.put("expires", String.valueOf(message.getJMSExpiration()));
        headers.put("JMSXUserID", message.getUserID());
        headers.put("JMSXGroupID", message.getGroupID());
        if (message.getGroupID() != null) {
            headers.put("JMSXGroupSeq", String.valueOf(message.getGroupSequence()));
        }
        if (message.isJMSXGroupFirstForConsumer()) {
            headers.put("JMSXGroupFirstForConsumer", "true");
        }
        headers.values().removeIf(Objects::isNull);
        return Map.of(
                "headers", headers,
                "count", redeliveries + 1,
                "rollbacks", message.getRedeliveryCounter() - redeliveries,
                "handle", identity(message));
    }

    static String identity(org.apache.activemq.command.Message message) {
        return message.getMessageId() + " " + message.getDestination();
    }

    /** Both ways, names are written as in STOMP. */
    static ActiveMQDestination destination(String name) {
        String qualified = name.replaceAll("/(queue|topic)/", "$1://");
        return qualified.startsWith("queue://")
                ? new ActiveMQQueue(qualified.replace("queue://", ""))
                : new ActiveMQTopic(qualified.replace("topic://", ""));
    }

    static String name(ActiveMQDestination destination) {
        return destination == null
                ? null
                : (destination.isQueue() ? "/queue/" : "/topic/") + destination.getPhysicalName();
    }

    Object answer(JsonNode request) throws Exception {
        String verb = request.get("verb").asText();
        try {
            if (verb.equals("abandon")) {
                for (String who : List.copyOf(connections.keySet())) {
                    cut(who);
                }
                List.of(sockets, errors, sessions, producers, optimized).forEach(Map::clear);
                List.of(consumers, received, latest, given, taken).forEach(Map::clear);
            } else if (!verb.equals("look")) {
                perform(verb, request.get("who").asText(), request);
            }
        } catch (JMSException failure) {
            failures.add(failure.toString());
        }
        try {
            roundTrip();
        } catch (JMSException failure) {
            failures.add(failure.toString());
        }
        return verb.equals("look") ? look() : Map.of();
    }

    public static void main(String[] arguments) throws Exception {
        Driver driver = new Driver();
        ObjectMapper json = new ObjectMapper();
        try (Scanner input = new Scanner(System.in)) {
            while (input.hasNextLine()) {
                Object answer = driver.answer(json.readTree(input.nextLine()));
                System.out.println(json.writeValueAsString(answer));
            }
        } catch (Throwable failure) {
            failure.printStackTrace();
        }
        Runtime.getRuntime().halt(0);
    }
}
