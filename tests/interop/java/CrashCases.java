import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import javax.jms.DeliveryMode;
import javax.jms.InvalidDestinationException;
import javax.jms.JMSException;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.Topic;
import javax.jms.XASession;
import javax.transaction.xa.XAResource;
import javax.transaction.xa.Xid;

/** What survives kill -9, and what must not. */
public class CrashCases extends Fixture {
    public void subscriberGetsAllThatWasPublishedWhileItWasAway() throws Exception {
        subscribeAndLeave(topic());
        send(session(AUTO), topic(), series(0, 100));
        crashBroker();
        expectOnly(named(AUTO).createDurableSubscriber(topic(), "sub"), series(0, 100));
    }

    public void nothingConfirmedIsLostUnderLoad() throws Exception {
        subscribeAndLeave(topic());
        List<AtomicInteger> confirmed = new ArrayList<>();
        List<Future<?>> producers = new ArrayList<>();
        for (int number = 0; number < 8; number++) {
            Session session = session(AUTO);
            MessageProducer producer = session.createProducer(number % 2 == 0 ? queue() : topic());
            AtomicInteger count = new AtomicInteger();
            String prefix = number + ":";
            confirmed.add(count);
            producers.add(
                    inBackground(
                            () -> {
                                while (true) {
                                    producer.send(session.createTextMessage(prefix + count));
                                    count.incrementAndGet();
                                }
                            }));
        }
        eventually(
                "every producer is busy",
                () -> confirmed.stream().allMatch(count -> count.get() > 50));
        crashBroker();
        for (Future<?> producer : producers)
            refused(ExecutionException.class, "send", producer::get);

        Session session = named(AUTO);
        send(session, queue(), "end");
        send(session, topic(), "end");
        int[] received = new int[producers.size()];
        for (MessageConsumer consumer :
                List.of(
                        session.createConsumer(queue()),
                        session.createDurableSubscriber(topic(), "sub"))) {
            for (String text = text(next(consumer));
                    !text.equals("end");
                    text = text(next(consumer))) {
                int number = Integer.parseInt(text.split(":")[0]);
                same("next message of its producer", number + ":" + received[number]++, text);
            }
        }
        for (int number = 0; number < received.length; number++) {
            // The send that the crash interrupted may or may not have been stored.
            int surplus = received[number] - confirmed.get(number).get();
            check(
                    surplus == 0 || surplus == 1,
                    received[number] + " came of " + confirmed.get(number) + " confirmed");
        }
    }

    public void cleanCloseMakesAcknowledgementsDurable() throws Exception {
        subscribeAndLeave(topic());
        Session session = named(AUTO);
        send(session, topic(), series(0, 10));
        send(session, queue(), series(0, 10));
        expect(session.createDurableSubscriber(topic(), "sub"), series(0, 6));
        expect(session.createConsumer(queue()), series(0, 4));
        disconnect(session);
        crashBroker();
        session = named(AUTO);
        expectOnly(session.createDurableSubscriber(topic(), "sub"), series(6, 10));
        expectOnly(session.createConsumer(queue()), series(4, 10));
    }

    @BeyondActiveMQ("it forgets deliveries unless persistJMSRedelivered is set")
    public void unacknowledgedMessagesReturnAsRedelivered() throws Exception {
        Session session = named(CLIENT);
        MessageConsumer durable = session.createDurableSubscriber(topic(), "sub");
        send(session, topic(), "durable");
        send(session, queue(), "queued");
        expect(durable, "durable");
        expect(session.createConsumer(queue()), "queued");
        crashBroker();
        session = named(AUTO);
        check(
                expect(session.createConsumer(queue()), "queued").getJMSRedelivered(),
                "not marked in the queue");
        check(
                expect(session.createDurableSubscriber(topic(), "sub"), "durable")
                        .getJMSRedelivered(),
                "not marked in the subscription");
    }

    public void whatWasEndedOrNeverPersistentStaysGone() throws Exception {
        subscribeAndLeave(topic());
        Session session = named(AUTO);
        send(session, topic(), "discarded");
        session.unsubscribe("sub");
        session.createProducer(queue())
                .send(session.createTextMessage("fleeting"), DeliveryMode.NON_PERSISTENT, 4, 0);
        send(session, queue(), "lasting");
        crashBroker();
        Session later = named(AUTO);
        refused(
                InvalidDestinationException.class,
                "second unsubscribe",
                () -> later.unsubscribe("sub"));
        expectOnly(later.createConsumer(queue()), "lasting");
    }

    public void transactionIsWholeOrAbsent() throws Exception {
        send(session(AUTO), queue(".in"), "first", "second");
        Session session = session(TX);
        MessageConsumer input = session.createConsumer(queue(".in"));
        send(session, queue(".out"), text(next(input)));
        session.commit();
        send(session, queue(".out"), text(next(input)));
        roundTrip(session);
        crashBroker();
        session = session(AUTO);
        expectOnly(session.createConsumer(queue(".in")), "second");
        expectOnly(session.createConsumer(queue(".out")), "first");
    }

    public void preparedBranchesWaitForTheirVerdict() throws Exception {
        Xid kept = prepareMove("kept");
        Xid undone = prepareMove("undone");
        crashBroker();
        Session session = session(AUTO);
        MessageConsumer input = session.createConsumer(queue(".in.*"));
        MessageConsumer output = session.createConsumer(queue(".out"));
        expectNothing(input, output);
        XAResource resource = xaSession().getXAResource();
        check(
                isInDoubt(resource, kept) && isInDoubt(resource, undone),
                "recover() misses a branch");
        resource.commit(kept, false);
        resource.rollback(undone);
        expectOnly(output, "kept");
        expectOnly(input, "undone");
        disconnect(session);

        crashBroker();
        resource = xaSession().getXAResource();
        check(
                !isInDoubt(resource, kept) && !isInDoubt(resource, undone),
                "a decided branch came back");
        expectNothing(
                session(AUTO).createConsumer(queue(".in.*")),
                session(AUTO).createConsumer(queue(".out")));
    }

    public void scheduleFiresAfterTheRestart() throws Exception {
        Session session = session(AUTO);
        long sent = System.currentTimeMillis();
        sendWith(
                session,
                queue(),
                "soon",
                "AMQ_SCHEDULED_DELAY",
                2500L,
                "AMQ_SCHEDULED_PERIOD",
                100L,
                "AMQ_SCHEDULED_REPEAT",
                1);
        sendWith(session, queue(), "tomorrow", "AMQ_SCHEDULED_DELAY", 86_400_000L);
        crashBroker();
        MessageConsumer consumer = session(AUTO).createConsumer(queue());
        expect(consumer, "soon");
        // ActiveMQ rounds the time down to a second.
        check(System.currentTimeMillis() - sent >= 1500, "it came early");
        expectOnly(consumer, "soon");
    }

    public void subscriptionKeepsItsWildcardAndSelector() throws Exception {
        Session session = named(AUTO);
        session.createDurableSubscriber(topic(".>"), "sub", "n > 1", false).close();
        sendWith(session, topic(".before"), "rejected", "n", 1);
        sendWith(session, topic(".before"), "before", "n", 2);
        crashBroker();
        session = named(AUTO);
        sendWith(session, topic(".after"), "after", "n", 3);
        MessageConsumer consumer =
                session.createDurableSubscriber(topic(".>"), "sub", "n > 1", false);
        same(
                "backlog",
                Set.of("before", "after"),
                Set.of(text(next(consumer)), text(next(consumer))));
        expectNothing(consumer);
    }

    public void prioritiesDeadLettersAndOldWireVersionsAreKept() throws Exception {
        Session old = session(AUTO, "wireFormat.version=9");
        Queue prioritized = old.createQueue("prioritized." + id);
        sendAtPriorities(old, prioritized, 1, 9, 4);
        sendWith(old, queue(), "poison", "run", id);
        Session failing = session(TX, "jms.redeliveryPolicy.maximumRedeliveries=0");
        MessageConsumer consumer = failing.createConsumer(queue());
        expect(consumer, "poison");
        failing.rollback();
        receiveNothingUntilADeadLetter(consumer);
        disconnect(failing);
        crashBroker();
        expectOnly(session(AUTO).createConsumer(prioritized), "m1", "m2", "m0");
        expectOnly(deadLetters(), "poison");
        expectNothing(session(AUTO).createConsumer(queue()));
    }

    private void subscribeAndLeave(Topic topic) throws JMSException {
        Session session = named(AUTO);
        session.createDurableSubscriber(topic, "sub");
        disconnect(session);
    }

    /** Prepares a branch that takes a message from one queue and sends it to another. */
    private Xid prepareMove(String text) throws Exception {
        send(session(AUTO), queue(".in." + text), text);
        XASession session = xaSession();
        Xid xid =
                branch(
                        session,
                        id + text,
                        () -> {
                            expect(session.createConsumer(queue(".in." + text)), text);
                            send(session, queue(".out"), text);
                        });
        same("vote", XAResource.XA_OK, session.getXAResource().prepare(xid));
        return xid;
    }
}
