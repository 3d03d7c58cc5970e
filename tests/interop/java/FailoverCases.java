import java.net.Socket;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import javax.jms.Connection;
import javax.jms.InvalidClientIDException;
import javax.jms.JMSException;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Session;
import javax.jms.TransactionRolledBackException;

/** The failover: transport, and connections that break. */
public class FailoverCases extends Fixture {
    public void failoverUrlWorksLikeAPlainOne() throws Exception {
        Session session = on(connect(failover(url), id), AUTO);
        MessageConsumer durable = session.createDurableSubscriber(topic(), "sub");
        send(session, topic(), "a", "b");
        send(session, queue(), "c", "d");
        expect(durable, "a", "b");
        expectOnly(session.createConsumer(queue()), "c", "d");
    }

    public void returningClientTakesOverFromItsStaleSocket() throws Exception {
        Session session = on(connect(failover(ask("open_proxy")), id), AUTO);
        MessageConsumer durable = session.createDurableSubscriber(topic(), "sub");
        MessageConsumer queued = session.createConsumer(queue());
        ask("cut_client_side");
        // These go to the stale socket, unless the client is back already.
        Session sender = session(AUTO);
        send(sender, topic(), "a", "b");
        send(sender, queue(), "c", "d");
        expect(durable, "a", "b");
        expect(queued, "c", "d");
        same("connections through the proxy", "2", ask("count_proxied_connections"));
        expectNothing(durable, queued);
    }

    public void silentPeerLosesItsClientIdThroughTheHeartbeat() throws Exception {
        Session silent = on(connect(ask("open_proxy") + "?" + QUICK_HEARTBEAT, id), AUTO);
        expectToBreak(silent);
        ask("go_silent");
        check(!clientIdIsFree(), "the ID was free while the socket still looked alive");
        eventually("the client ID is free", this::clientIdIsFree);
    }

    @BeyondActiveMQ("it frees the ID in another thread, a little later")
    public void clientIdIsFreeTheMomentItsSocketCloses() throws Exception {
        for (int i = 0; i < 30; i++) {
            Session session = named(AUTO);
            session.createDurableSubscriber(topic(), "sub");
            expectToBreak(session);
            openWireOf(session).getTransport().narrow(Socket.class).close();
        }
    }

    public void sendRepeatedAfterALostResponseIsStoredOnce() throws Exception {
        Session sender = on(connect(failover(ask("open_proxy")), null), AUTO);
        MessageProducer producer = sender.createProducer(queue());
        MessageConsumer consumer = session(AUTO).createConsumer(queue());
        ask("swallow_responses");
        Future<?> unconfirmed = inBackground(() -> producer.send(sender.createTextMessage("once")));
        expect(consumer, "once");
        check(!unconfirmed.isDone(), "the send returned without a response");
        ask("cut");
        unconfirmed.get();
        producer.send(sender.createTextMessage("next"));
        expectOnly(consumer, "next");
    }

    public void sendRepeatedAfterACrashIsStoredOnce() throws Exception {
        Session subscriber = named(AUTO);
        subscriber.createDurableSubscriber(topic(), "sub").close();
        MessageConsumer witness = subscriber.createConsumer(topic());
        Session sender = on(connect(failover(ask("open_proxy")), null), AUTO);
        MessageProducer producer = sender.createProducer(topic());
        producer.send(sender.createTextMessage("confirmed"));
        ask("swallow_responses");
        Future<?> unconfirmed = inBackground(() -> producer.send(sender.createTextMessage("once")));
        expect(witness, "confirmed", "once");
        crashBroker();
        check(!unconfirmed.isDone(), "the send returned without a response");
        ask("cut");
        unconfirmed.get();
        producer.send(sender.createTextMessage("next"));
        expectOnly(
                named(AUTO).createDurableSubscriber(topic(), "sub"), "confirmed", "once", "next");
    }

    public void commitRepeatedAfterALostResponseDeliversOnce() throws Exception {
        Session sender = on(connect(failover(ask("open_proxy")), null), TX);
        MessageConsumer consumer = session(AUTO).createConsumer(queue());
        send(sender, queue(), "a", "b");
        ask("swallow_responses");
        Future<?> unconfirmed = inBackground(sender::commit);
        expect(consumer, "a", "b");
        ask("cut");
        try {
            unconfirmed.get();
        } catch (ExecutionException failure) {
            // The client cannot know the outcome, and may say so.
            check(
                    failure.getCause() instanceof TransactionRolledBackException,
                    "commit: " + failure);
        }
        send(sender, queue(), "next");
        sender.commit();
        expectOnly(consumer, "next");
    }

    public void subscriberAndProducerCarryOnAcrossACrash() throws Exception {
        Session session = on(connect(failover(url), id), CLIENT);
        MessageConsumer consumer = session.createDurableSubscriber(topic(), "sub");
        Session sender = on(connect(failover(url), null), AUTO);
        MessageProducer producer = sender.createProducer(topic());
        crashBroker();
        for (String text : series(0, 150)) producer.send(sender.createTextMessage(text));
        expect(consumer, series(0, 150)).acknowledge();
        disconnect(session);
        expectNothing(named(AUTO).createDurableSubscriber(topic(), "sub"));
    }

    public void openTransactionOfSendsIsReplayedAfterACrash() throws Exception {
        Session sender = on(connect(failover(url), null), TX);
        MessageProducer producer = sender.createProducer(queue());
        producer.send(sender.createTextMessage("before"));
        crashBroker();
        roundTrip(sender);
        producer.send(sender.createTextMessage("after"));
        sender.commit();
        expectOnly(session(AUTO).createConsumer(queue()), "before", "after");
    }

    private boolean clientIdIsFree() throws JMSException {
        Connection connection = unstarted(url);
        expectToBreak(connection);
        try {
            connection.setClientID(id);
            return true;
        } catch (InvalidClientIDException inUse) {
            return false;
        }
    }
}
