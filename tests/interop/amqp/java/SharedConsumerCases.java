import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.jms.InvalidDestinationException;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.Session;

/** The shared subscriptions of JMS 2. Without a client ID, their names are global. */
public class SharedConsumerCases extends Fixture {
    @BeyondActiveMQ("it has no shared subscriptions")
    public void membersOnSeveralConnectionsShareAndEachNameGetsEverything() throws Exception {
        MessageConsumer one = join(session(AUTO), false);
        MessageConsumer two = join(session(AUTO), false);
        MessageConsumer other = session(AUTO).createSharedConsumer(topic(), id + "-other");
        send(session(AUTO), topic(), series(0, 4));
        expectHalves(one, two);
        expect(other, series(0, 4));
        expectNothing(one, two, other);
    }

    @BeyondActiveMQ("it has no shared subscriptions")
    public void nonDurableSubscriptionLastsAsLongAsItHasAMember() throws Exception {
        Session session = session(AUTO);
        MessageConsumer first = session.createSharedConsumer(topic(), id);
        send(session, topic(), "handed on");
        MessageConsumer second = session.createSharedConsumer(topic(), id);
        first.close();
        expectDelivery(second, "handed on", 1);
        send(session, topic(), "unread");
        second.close();
        send(session, topic(), "unheard");
        MessageConsumer third = session.createSharedConsumer(topic(), id);
        send(session, topic(), "fresh");
        expectOnly(third, "fresh");
    }

    @BeyondActiveMQ("it has no shared subscriptions")
    public void crashKeepsDurableSubscriptionsWithAndWithoutAClientIdAndNoOthers()
            throws Exception {
        Session session = named(AUTO);
        session.createSharedDurableConsumer(topic(), id).close();
        session(AUTO).createSharedDurableConsumer(topic(), id).close();
        session(AUTO).createSharedConsumer(topic(), id);
        send(session, topic(), "a", "b");
        crashBroker();
        MessageConsumer fleeting = session(AUTO).createSharedConsumer(topic(), id);
        expect(named(AUTO).createSharedDurableConsumer(topic(), id), "a", "b");
        expectOnly(session(AUTO).createSharedDurableConsumer(topic(), id), "a", "b");
        expectNothing(fleeting);
    }

    @BeyondActiveMQ("it has no shared subscriptions")
    public void clientIdKeepsASubscriptionApartFromItsNamesakes() throws Exception {
        for (boolean durable : List.of(false, true)) {
            Session owner = named(AUTO);
            Session stranger = on(connect(url, id + "-stranger"), AUTO);
            MessageConsumer one = join(owner, durable);
            MessageConsumer two = join(on(connectionOf(owner), AUTO), durable);
            MessageConsumer apart = join(stranger, durable);
            MessageConsumer global = join(session(AUTO), durable);
            send(owner, topic(), series(0, 4));
            expectHalves(one, two);
            expect(apart, series(0, 4));
            expect(global, series(0, 4));
            expectNothing(one, two, apart, global);
            disconnect(owner);
            disconnect(stranger);
        }
    }

    @BeyondActiveMQ("it has no shared subscriptions")
    public void whatAMemberLeavesUnacknowledgedGoesToAnother() throws Exception {
        Session leaving = session(CLIENT);
        MessageConsumer consumer = join(leaving, true);
        send(leaving, topic(), "done", "seen", "unseen");
        expect(consumer, "done").acknowledge();
        expect(consumer, "seen");
        MessageConsumer heir = join(session(AUTO), true);
        disconnect(leaving);
        // The client gives them back one by one, in an order of its own.
        Map<String, Integer> counts = new HashMap<>();
        for (Message message : List.of(next(heir), next(heir)))
            counts.put(text(message), message.getIntProperty("JMSXDeliveryCount"));
        same("delivery counts", Map.of("seen", 2, "unseen", 1), counts);
        expectNothing(heir);
    }

    @BeyondActiveMQ("it has no shared subscriptions")
    public void unsubscribeDiscardsTheBacklogWithAndWithoutAClientId() throws Exception {
        for (Session session : List.of(named(AUTO), session(AUTO))) {
            join(session, true).close();
            send(session, topic(), "discarded");
            session.unsubscribe(id);
            refused(InvalidDestinationException.class, "again", () -> session.unsubscribe(id));
            MessageConsumer consumer = join(session, true);
            send(session, topic(), "fresh");
            expectOnly(consumer, "fresh");
        }
    }

    @BeyondActiveMQ("it has no shared subscriptions")
    public void subscriptionInUseCanBeNeitherEndedNorChanged() throws Exception {
        MessageConsumer member = join(session(AUTO), true);
        Session other = session(AUTO);
        refused(JMSException.class, "unsubscribe", () -> other.unsubscribe(id));
        refused(
                JMSException.class,
                "another topic",
                () -> other.createSharedDurableConsumer(topic(".other"), id));
        refused(
                JMSException.class,
                "another selector",
                () -> other.createSharedDurableConsumer(topic(), id, "n > 1"));
        send(other, topic(), "untouched");
        expectOnly(member, "untouched");
    }

    @BeyondActiveMQ("it has no shared subscriptions")
    public void anotherSelectorIsRefusedUntilTheBacklogIsDrained() throws Exception {
        Session session = session(AUTO);
        session.createSharedDurableConsumer(topic(), id, "n > 1").close();
        for (int n = 1; n <= 3; n++) sendWith(session, topic(), "m" + n, "n", n);
        // JMS would discard the backlog. Here one member's typo costs the others nothing.
        refused(
                JMSException.class,
                "another selector",
                () -> session.createSharedDurableConsumer(topic(), id, "n > 0"));
        MessageConsumer consumer = session.createSharedDurableConsumer(topic(), id, "n > 1");
        expect(consumer, "m2", "m3");
        consumer.close();
        consumer = session.createSharedDurableConsumer(topic(), id, "n > 0");
        sendWith(session, topic(), "new", "n", 1);
        expectOnly(consumer, "new");
    }

    @BeyondActiveMQ("it has no shared subscriptions")
    public void namesMayHoldWildcardsAndDots() throws Exception {
        // JMS promises the dot, and Spring makes names of class names.
        List<String> names = List.of(id + ".a.b", id + ".a%2Eb", id + ".*,>");
        Session session = session(AUTO);
        for (String name : names) session.createSharedDurableConsumer(topic(), name).close();
        send(session, topic(), "for each");
        for (String name : names)
            expect(session.createSharedDurableConsumer(topic(), name), "for each");
    }

    private MessageConsumer join(Session session, boolean durable) throws JMSException {
        MessageConsumer member =
                durable
                        ? session.createSharedDurableConsumer(topic(), id)
                        : session.createSharedConsumer(topic(), id);
        roundTrip(session); // so that the broker has its credit
        return member;
    }

    private static void expectHalves(MessageConsumer one, MessageConsumer two) throws JMSException {
        List<String> texts = new ArrayList<>();
        for (MessageConsumer member : List.of(one, one, two, two)) texts.add(text(next(member)));
        same("each message once", Set.of(series(0, 4)), Set.copyOf(texts));
    }
}
