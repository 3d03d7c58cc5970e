import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import javax.jms.Connection;
import javax.jms.DeliveryMode;
import javax.jms.InvalidClientIDException;
import javax.jms.InvalidDestinationException;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Session;
import javax.jms.Topic;

/** Plain topics and durable subscriptions. */
public class TopicCases extends Fixture {
    public void plainTopicReachesOnlyConnectedSubscribers() throws Exception {
        Topic topic = topic();
        Session sender = session(AUTO);
        // Nobody listens: dropped.
        send(sender, topic, "1");
        Session firstSession = session(AUTO);
        MessageConsumer first = firstSession.createConsumer(topic);
        send(sender, topic, "2");
        expect(first, "2");
        MessageConsumer second = session(AUTO).createConsumer(topic);
        send(sender, topic, "3");
        expect(first, "3");
        expect(second, "3");
        disconnect(firstSession);
        send(sender, topic, "4");
        expect(second, "4");
        first = session(AUTO).createConsumer(topic);
        send(sender, topic, "5");
        expect(first, "5");
        expect(second, "5");
        expectNothing(first, second);
    }

    public void durableSubscriberGetsItsBacklogThenLiveMessages() throws Exception {
        // Client ID and subscription share one name.
        String bbb = "bbb-" + id;
        Session sender = session(AUTO);
        Topic topic = sender.createTopic(id);
        send(sender, topic, "before the subscription");
        Session session = on(connect(url, bbb), AUTO);
        MessageConsumer consumer = session.createDurableSubscriber(topic, bbb);
        send(sender, topic, "online");
        expect(consumer, "online");
        disconnect(session);
        // More than the default prefetch of 100.
        send(sender, topic, series(0, 250));
        session = on(connect(url, bbb), AUTO);
        List<String> got = new CopyOnWriteArrayList<>();
        session.createDurableSubscriber(topic, bbb).setMessageListener(collect(got));
        send(sender, topic, "m250");
        eventually("251 messages", () -> got.size() >= 251);
        same("backlog, then live", List.of(series(0, 251)), got);
        disconnect(session);
        expectNothing(on(connect(url, bbb), AUTO).createDurableSubscriber(topic, bbb));
    }

    public void durableSubscriptionsAreIndependent() throws Exception {
        Topic topic = topic();
        Session alice = on(connect(url, id + "a"), AUTO);
        Session bob = on(connect(url, id + "b"), AUTO);
        alice.createDurableSubscriber(topic, "one").close();
        alice.createDurableSubscriber(topic, "two").close();
        bob.createDurableSubscriber(topic, "one").close();
        send(alice, topic, "x", "y");
        expect(alice.createDurableSubscriber(topic, "one"), "x", "y");
        expect(alice.createDurableSubscriber(topic, "two"), "x", "y");
        expectOnly(bob.createDurableSubscriber(topic, "one"), "x", "y");
    }

    public void clientIdInUseIsRefusedAndItsOwnerUntouched() throws Exception {
        Session first = named(AUTO);
        MessageConsumer consumer = first.createDurableSubscriber(topic(), "sub");
        // The loser's close must not free the ID.
        for (int i = 0; i < 2; i++) {
            Connection second = unstarted(url);
            // The broker may drop the loser.
            expectToBreak(second);
            refused(
                    InvalidClientIDException.class,
                    "second use of a client ID",
                    () -> second.setClientID(id));
            closeQuietly(second);
        }
        send(session(AUTO), topic(), "still here");
        expect(consumer, "still here");
        disconnect(first);
        named(AUTO);
    }

    public void durableSubscriptionNeedsAClientId() throws Exception {
        Session session = session(AUTO);
        refused(
                JMSException.class,
                "durable without a client ID",
                () -> session.createDurableSubscriber(topic(), "sub"));
        MessageConsumer consumer = session.createConsumer(topic());
        send(session, topic(), "usable");
        expect(consumer, "usable");
    }

    public void durableSubscriptionHasOneConsumerAtATime() throws Exception {
        Session session = named(AUTO);
        Session other = on(connectionOf(session), AUTO);
        MessageConsumer consumer = session.createDurableSubscriber(topic(), "sub");
        refused(
                JMSException.class,
                "second active consumer",
                () -> other.createDurableSubscriber(topic(), "sub"));
        send(session, topic(), "a");
        expect(consumer, "a");
        consumer.close();
        send(session, topic(), "b");
        expectOnly(other.createDurableSubscriber(topic(), "sub"), "b");
    }

    public void unsubscribeDiscardsTheBacklog() throws Exception {
        Session session = named(AUTO);
        session.createDurableSubscriber(topic(), "sub").close();
        send(session, topic(), "discarded");
        session.unsubscribe("sub");
        send(session, topic(), "never kept");
        MessageConsumer consumer = session.createDurableSubscriber(topic(), "sub");
        send(session, topic(), "fresh");
        expectOnly(consumer, "fresh");
    }

    public void activeOrUnknownSubscriptionCannotBeUnsubscribed() throws Exception {
        Session session = named(AUTO);
        refused(
                InvalidDestinationException.class,
                "unknown name",
                () -> session.unsubscribe("nobody"));
        MessageConsumer consumer = session.createDurableSubscriber(topic(), "sub");
        refused(JMSException.class, "active subscription", () -> session.unsubscribe("sub"));
        send(session, topic(), "alive");
        expect(consumer, "alive");
        consumer.close();
        session.unsubscribe("sub");
        refused(
                InvalidDestinationException.class,
                "second unsubscribe",
                () -> session.unsubscribe("sub"));
    }

    public void nonPersistentMessagesWaitForAnOfflineSubscriber() throws Exception {
        // Kept, as long as the broker stays up.
        Session session = named(AUTO);
        Session sender = session(AUTO);
        session.createDurableSubscriber(topic(), "sub");
        disconnect(session);
        MessageProducer producer = sender.createProducer(topic());
        producer.setDeliveryMode(DeliveryMode.NON_PERSISTENT);
        for (String text : series(0, 3)) producer.send(sender.createTextMessage(text));
        disconnect(sender);
        Message message = expect(named(AUTO).createDurableSubscriber(topic(), "sub"), series(0, 3));
        same("delivery mode", DeliveryMode.NON_PERSISTENT, message.getJMSDeliveryMode());
    }

    public void noLocalHidesAConnectionsOwnMessages() throws Exception {
        Session session = session(AUTO);
        MessageConsumer picky = session.createConsumer(topic(), null, true);
        MessageConsumer plain = session.createConsumer(topic());
        send(on(connectionOf(session), AUTO), topic(), "local");
        send(session(AUTO), topic(), "remote");
        expect(plain, "local", "remote");
        expectOnly(picky, "remote");
    }

    public void retroactiveConsumerGetsOnlyARetainedMessage() throws Exception {
        // By default there is no history to replay...
        Session session = session(AUTO);
        send(session, topic(), "history");
        MessageConsumer consumer = session.createConsumer(topic("?consumer.retroactive=true"));
        send(session, topic(), "live");
        expectOnly(consumer, "live");
        // ...unless the sender asks for it
        sendWith(session, topic(".kept"), "retained", "ActiveMQ.Retain", true);
        expect(session.createConsumer(topic(".kept?consumer.retroactive=true")), "retained");
        expectNothing(session.createConsumer(topic(".kept")));
    }

    public void anotherTopicStartsASubscriptionAfresh() throws Exception {
        Session session = named(AUTO);
        session.createDurableSubscriber(topic(".old"), "sub").close();
        send(session, topic(".old"), "lost with the old topic");
        MessageConsumer consumer = session.createDurableSubscriber(topic(".new"), "sub");
        send(session, topic(".old"), "no longer wanted");
        send(session, topic(".new"), "new");
        expectOnly(consumer, "new");
    }

    public void noLocalSubscriptionSkipsItsOwnersMessages() throws Exception {
        Session session = named(AUTO);
        MessageConsumer consumer = session.createDurableSubscriber(topic(), "sub", null, true);
        send(session, topic(), "local");
        send(session(AUTO), topic(), "remote");
        expectOnly(consumer, "remote");
    }

    public void prioritizedSubscriptionDeliversItsBacklogByPriority() throws Exception {
        Session session = named(AUTO);
        Topic topic = session.createTopic("prioritized." + id);
        session.createDurableSubscriber(topic, "sub").close();
        sendAtPriorities(session, topic, 1, 9, 4, 9, 0);
        expectOnly(session.createDurableSubscriber(topic, "sub"), "m1", "m3", "m2", "m0", "m4");
    }
}
