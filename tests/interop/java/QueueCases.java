import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import javax.jms.MessageConsumer;
import javax.jms.Queue;
import javax.jms.Session;
import org.apache.activemq.ActiveMQMessageConsumer;

/** Which consumer of a queue gets which message, and when. */
public class QueueCases extends Fixture {
    public void queueKeepsMessagesUntilAConsumerComes() throws Exception {
        Session sender = session(AUTO);
        Session session = session(AUTO);
        MessageConsumer namesake = session.createConsumer(topic());
        send(sender, queue(), series(0, 20));
        disconnect(sender);
        MessageConsumer consumer = session.createConsumer(queue());
        expect(consumer, series(0, 20));
        expectNothing(consumer, namesake);
    }

    public void competingConsumersShareAQueue() throws Exception {
        List<List<String>> shares = new ArrayList<>();
        for (int i = 0; i < 3; i++) {
            shares.add(new CopyOnWriteArrayList<>());
            ready(session(AUTO), queue()).setMessageListener(collect(shares.get(i)));
        }
        send(session(AUTO), queue(), series(0, 90));
        eventually("90 messages", () -> shares.stream().mapToInt(List::size).sum() >= 90);
        Thread.sleep(QUIET_MS);
        same(
                "each message once",
                Arrays.stream(series(0, 90)).sorted().toList(),
                shares.stream().flatMap(List::stream).sorted().toList());
        for (List<String> share : shares)
            check(share.size() >= 20, "a consumer got only " + share.size() + " of 90");
    }

    @BeyondActiveMQ("Its client may learn of the prefetch only after it has begun to wait.")
    public void policyOfNoPrefetchReachesTheClientBeforeItsFirstReceive() throws Exception {
        Session session = session(AUTO);
        Queue pulled = session.createQueue("pulled." + queue().getQueueName());
        send(session, pulled, series(0, 100));
        for (String text : series(0, 100)) {
            MessageConsumer consumer = session.createConsumer(pulled);
            expect(consumer, text);
            consumer.close();
        }
    }

    public void workerEmptiesAFullQueueWhileAProducerOnItsConnectionWaits() throws Exception {
        Session feeding = session(AUTO);
        Session working = on(connectionOf(feeding), AUTO);
        Queue small = feeding.createQueue("small." + queue().getQueueName());
        String[] jobs = new String[20];
        Arrays.fill(jobs, "x".repeat(20_000));
        var fed = inBackground(() -> send(feeding, small, jobs));
        MessageConsumer worker = working.createConsumer(small);
        for (String job : jobs) {
            Thread.sleep(20); // so that the producer is ahead, and waits
            send(working, queue(), "done");
            expect(worker, job);
        }
        fed.get();
    }

    public void consumerWithoutPrefetchPullsEachMessage() throws Exception {
        Session session = session(AUTO, "jms.prefetchPolicy.all=0");
        MessageConsumer one = session.createConsumer(queue());
        MessageConsumer other = session.createConsumer(queue());
        // Only the broker can end these waits.
        same("receiveNoWait on an empty queue", null, one.receiveNoWait());
        long start = System.nanoTime();
        same("timed receive on an empty queue", null, one.receive(300));
        check(System.nanoTime() - start > 250_000_000L, "receive(300) came back early");
        send(session, queue(), "1", "2", "3");
        expect(other, "1");
        expect(one, "2");
        same("untimed receive", "3", text(other.receive()));
    }

    public void idleConsumerHoldsNoMoreThanItsPrefetch() throws Exception {
        Session session = session(AUTO, "jms.prefetchPolicy.all=1");
        MessageConsumer idle = session.createConsumer(queue());
        send(session, queue(), series(0, 6));
        eventually(
                "one message prefetched",
                () -> ((ActiveMQMessageConsumer) idle).getMessageSize() > 0);
        expectOnly(session(AUTO, "jms.prefetchPolicy.all=1").createConsumer(queue()), series(1, 6));
        expect(idle, "m0");
    }

    public void browsingConsumesNothing() throws Exception {
        Session session = session(AUTO, "jms.prefetchPolicy.queueBrowserPrefetch=4");
        same("empty queue", List.of(), browse(session, queue(), null));
        for (int n = 0; n < 10; n++) sendWith(session, queue(), "m" + n, "n", n);
        same("all", List.of(series(0, 10)), browse(session, queue(), null));
        same("selected", List.of("m8", "m9"), browse(session, queue(), "n > 7"));
        MessageConsumer consumer = session.createConsumer(queue());
        for (String text : series(0, 10)) expectDelivery(consumer, text, 1);
    }

    public void exclusiveConsumerGetsEverythingUntilItLeaves() throws Exception {
        Queue exclusive = queue("?consumer.exclusive=true");
        MessageConsumer first = session(AUTO).createConsumer(exclusive);
        MessageConsumer second = session(AUTO).createConsumer(exclusive);
        send(session(AUTO), queue(), series(0, 8));
        expect(first, series(0, 5));
        expectNothing(second);
        first.close();
        expectOnly(second, series(5, 8));
    }

    public void messageGroupStaysWithOneConsumer() throws Exception {
        Session sender = session(AUTO);
        MessageConsumer one = ready(session(AUTO), queue());
        MessageConsumer two = ready(session(AUTO), queue());
        for (String text : List.of("A1", "B1", "B2", "B3", "A2", "A3"))
            sendWith(sender, queue(), text, "JMSXGroupID", text.substring(0, 1));
        String groupOfOne = next(one).getStringProperty("JMSXGroupID");
        String groupOfTwo = next(two).getStringProperty("JMSXGroupID");
        check(!groupOfOne.equals(groupOfTwo), "group " + groupOfOne + " went to both consumers");
        expect(one, groupOfOne + "2", groupOfOne + "3");
        expect(two, groupOfTwo + "2", groupOfTwo + "3");
        one.close();
        sendWith(sender, queue(), "moved", "JMSXGroupID", groupOfOne);
        check(
                expect(two, "moved").getBooleanProperty("JMSXGroupFirstForConsumer"),
                "JMSXGroupFirstForConsumer not set for the new owner");
    }

    public void prioritizedQueueDeliversByPriorityThenByAge() throws Exception {
        Session session = session(AUTO);
        Queue queue = session.createQueue("prioritized." + id);
        sendAtPriorities(session, queue, 1, 9, 4, 9, 0);
        expectOnly(session.createConsumer(queue), "m1", "m3", "m2", "m0", "m4");
    }

    public void ordinaryQueueIgnoresPriority() throws Exception {
        Session session = session(AUTO);
        sendAtPriorities(session, queue(), 1, 9, 4);
        expectOnly(session.createConsumer(queue()), "m0", "m1", "m2");
    }

    public void preferredConsumerIsServedUntilItsPrefetchIsFull() throws Exception {
        MessageConsumer ordinary = session(AUTO).createConsumer(queue());
        MessageConsumer preferred =
                ready(session(AUTO, "jms.prefetchPolicy.all=3"), queue("?consumer.priority=5"));
        send(session(AUTO), queue(), series(0, 5));
        expect(ordinary, "m3", "m4");
        expect(preferred, "m0", "m1", "m2");
        expectNothing(ordinary, preferred);
    }

    @BeyondActiveMQ("its browser may stop after maxBrowsePageSize messages")
    public void browserSeesTheWholeQueue() throws Exception {
        sendInOneCommit(queue(), series(0, 5000));
        same("browsed", List.of(series(0, 5000)), browse(session(AUTO), queue(), null));
    }

    public void deadConsumersMessagesReturnInOrderAsRedelivered() throws Exception {
        Session session = session(AUTO);
        send(session, queue(), series(0, 5));
        Session doomed = on(connect(ask("open_proxy"), null), CLIENT);
        expect(doomed.createConsumer(queue()), series(0, 5));
        MessageConsumer heir = session.createConsumer(queue());
        expectToBreak(doomed);
        ask("cut");
        for (String text : series(0, 5)) expectDelivery(heir, text, 2);
        expectNothing(heir);
    }
}
