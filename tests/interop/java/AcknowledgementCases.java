import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.Session;

/** The acknowledgement modes, and what comes back under each. */
public class AcknowledgementCases extends Fixture {
    public void prefetchedMessageDoesNotCountAsDelivered() throws Exception {
        // Prefetched but unseen is not a delivery.
        Session session = session(AUTO);
        send(session, queue(), "a", "b", "c");
        expect(session.createConsumer(queue()), "a");
        disconnect(session);
        MessageConsumer consumer = session(AUTO).createConsumer(queue());
        expectDelivery(consumer, "b", 1);
        expectDelivery(consumer, "c", 1);
        expectNothing(consumer);
    }

    public void clientAcknowledgeCoversAllThatWasReceived() throws Exception {
        Session session = session(CLIENT);
        send(session, queue(), "a", "b", "c", "d");
        MessageConsumer consumer = session.createConsumer(queue());
        Message a = expect(consumer, "a");
        expect(consumer, "b");
        // Covers b too.
        a.acknowledge();
        expect(consumer, "c");
        disconnect(session);
        consumer = session(CLIENT).createConsumer(queue());
        expectDelivery(consumer, "c", 2);
        expectDelivery(consumer, "d", 1);
        expectNothing(consumer);
    }

    public void deliveryGoesPastThePrefetchBeforeAnAcknowledgement() throws Exception {
        // The window moves before anything is acknowledged.
        Session session = session(CLIENT, "jms.prefetchPolicy.all=4");
        send(session, queue(), series(0, 30));
        expect(session.createConsumer(queue()), series(0, 30)).acknowledge();
        disconnect(session);
        expectNothing(session(AUTO).createConsumer(queue()));
    }

    public void lazyAcknowledgementsAreFlushedOnClose() throws Exception {
        Session session = session(DUPS_OK, "jms.prefetchPolicy.all=10");
        MessageConsumer onTopic = session.createConsumer(topic());
        send(session, topic(), series(0, 33));
        send(session, queue(), series(0, 33));
        expect(onTopic, series(0, 33));
        expect(session.createConsumer(queue()), series(0, 33));
        disconnect(session);
        expectNothing(session(AUTO).createConsumer(queue()));
    }

    public void individualAcknowledgeCoversOneMessage() throws Exception {
        Session session = session(INDIVIDUAL);
        send(session, queue(), "a", "b", "c");
        MessageConsumer consumer = session.createConsumer(queue());
        expect(consumer, "a", "b").acknowledge();
        expect(consumer, "c");
        disconnect(session);
        expectOnly(session(AUTO).createConsumer(queue()), "a", "c");
    }

    public void recoverRedeliversInOrder() throws Exception {
        Session session = session(CLIENT);
        send(session, queue(), "a", "b");
        MessageConsumer consumer = session.createConsumer(queue());
        for (int round = 1; round <= 3; round++) {
            expectDelivery(consumer, "a", round);
            Message b = expectDelivery(consumer, "b", round);
            if (round < 3) session.recover();
            else b.acknowledge();
        }
        expectNothing(consumer);
        disconnect(session);
        expectNothing(session(AUTO).createConsumer(queue()));
    }

    public void deliveryCountRisesAcrossConnections() throws Exception {
        Session session = named(CLIENT);
        session.createDurableSubscriber(topic(), "sub").close();
        send(session, topic(), "durable");
        send(session, queue(), "queued");
        for (int round = 1; round <= 3; round++) {
            disconnect(session);
            session = named(CLIENT);
            expectDelivery(session.createConsumer(queue()), "queued", round);
            expectDelivery(session.createDurableSubscriber(topic(), "sub"), "durable", round);
        }
    }

    public void optimizedAcknowledgementsCoverWhatWasReceived() throws Exception {
        Session session = session(AUTO, "jms.optimizeAcknowledge=true&jms.prefetchPolicy.all=20");
        send(session, queue(), series(0, 75));
        expect(session.createConsumer(queue()), series(0, 70));
        disconnect(session);
        expectOnly(session(AUTO).createConsumer(queue()), series(70, 75));
    }
}
