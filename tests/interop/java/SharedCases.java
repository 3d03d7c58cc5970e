import java.util.List;
import javax.jms.InvalidDestinationException;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.XASession;
import javax.transaction.xa.XAResource;
import javax.transaction.xa.Xid;
import org.apache.activemq.command.ActiveMQQueue;

/** Shared subscriptions, which an unchanged program joins by a queue's name. */
public class SharedCases extends Fixture {
    private Queue group(String name) {
        return provider().queue("Mantou.Shared." + name + id + "." + id + ".>");
    }

    private MessageConsumer join(Session session) throws JMSException {
        return session.createConsumer(group("billing"));
    }

    @BeyondActiveMQ("it has no shared subscriptions")
    public void membersTakeTurnsAndEachGroupGetsEverything() throws Exception {
        // One failover connection, whose check for duplicates must tell the groups apart.
        Session session = on(connect(failover(url), null), AUTO);
        MessageConsumer first = join(session);
        MessageConsumer second = join(session);
        MessageConsumer other = session.createConsumer(group("audit"));
        send(session, topic(".eu"), series(0, 4));
        same("destination", topic(".eu"), expect(first, "m0", "m2").getJMSDestination());
        expect(second, "m1", "m3");
        expect(other, series(0, 4));
        expectNothing(first, second, other);
    }

    @BeyondActiveMQ("it has no shared subscriptions")
    public void backlogAndAcksOutOfOrderSurviveACrash() throws Exception {
        Session one = session(CLIENT);
        Session two = session(CLIENT);
        MessageConsumer first = join(one);
        MessageConsumer second = join(two);
        send(one, topic(".eu"), series(0, 4));
        expect(first, "m0");
        expect(second, "m1", "m3").acknowledge();
        disconnect(one);
        disconnect(two);
        send(session(AUTO), topic(".us"), "away");
        crashBroker();
        same("browsed", List.of("m0", "m2", "away"), browse(session(AUTO), group("billing"), null));
        MessageConsumer member = join(session(AUTO));
        expectDelivery(member, "m0", 2);
        expectOnly(member, "m2", "away");
    }

    @BeyondActiveMQ("it has no shared subscriptions")
    public void preparedAckIsKeptFromTheOtherMembersAcrossACrash() throws Exception {
        XASession session = xaSession();
        MessageConsumer consumer = join(session);
        send(session(AUTO), topic(".eu"), "a", "b", "c");
        Xid kept = branch(session, id + "kept", () -> expect(consumer, "a"));
        session.getXAResource().prepare(kept);
        Xid undone = branch(session, id + "undone", () -> expect(consumer, "b"));
        session.getXAResource().prepare(undone);
        crashBroker();
        MessageConsumer member = join(session(AUTO));
        expectOnly(member, "c");
        XAResource resource = xaSession().getXAResource();
        resource.commit(kept, false);
        resource.rollback(undone);
        expectOnly(member, "b");
    }

    @BeyondActiveMQ("it has no shared subscriptions")
    public void messageThatKeepsFailingIsDeadLetteredForItsGroupAlone() throws Exception {
        Session session = session(TX);
        MessageConsumer member = join(session);
        MessageConsumer other = session(AUTO).createConsumer(group("audit"));
        sendWith(session(AUTO), topic(".eu"), "poison", "run", id);
        for (int count = 1; count <= 7; count++) {
            expectDelivery(member, "poison", count);
            session.rollback();
        }
        receiveNothingUntilADeadLetter(member);
        Message letter = expect(deadLetters(), "poison");
        same("name", "billing" + id, letter.getStringProperty("mantouSubscriptionName"));
        expectDelivery(other, "poison", 1);
        expectNothing(member);
    }

    @BeyondActiveMQ("it has no shared subscriptions")
    public void typoIsRefusedAndDestroyingTheQueueUnsubscribes() throws Exception {
        Session session = session(AUTO);
        join(session).close();
        send(session, topic(".eu"), "a");
        refused(
                JMSException.class,
                "another selector",
                () -> session.createConsumer(group("billing"), "total > 1"));
        refused(InvalidDestinationException.class, "send", () -> send(session, group("x"), "b"));
        same("backlog", List.of("a"), browse(session, group("billing"), null));
        openWireOf(session).destroyDestination((ActiveMQQueue) group("billing"));
        expectNothing(join(session));
    }
}
