import javax.jms.MessageConsumer;
import javax.jms.Session;
import javax.jms.XASession;
import javax.transaction.xa.XAException;
import javax.transaction.xa.XAResource;
import javax.transaction.xa.Xid;

/** Local and XA transactions. */
public class TransactionCases extends Fixture {
    public void sendsAppearOnlyOnCommit() throws Exception {
        Session sender = session(TX);
        Session session = session(AUTO);
        MessageConsumer queue = session.createConsumer(queue());
        MessageConsumer topic = session.createConsumer(topic());
        send(sender, queue(), "undone");
        send(sender, topic(), "undone");
        sender.rollback();
        send(sender, queue(), "a", "b");
        send(sender, topic(), "c");
        expectNothing(queue, topic);
        sender.commit();
        expect(queue, "a", "b");
        expect(topic, "c");
        send(sender, queue(), "abandoned");
        disconnect(sender);
        expectNothing(queue, topic);
    }

    public void rollbackAndDisconnectReturnReceivedMessages() throws Exception {
        send(session(AUTO), queue(), "a", "b", "c");
        Session session = session(TX);
        MessageConsumer consumer = session.createConsumer(queue());
        expect(consumer, "a", "b");
        session.rollback();
        expectDelivery(consumer, "a", 2);
        expectDelivery(consumer, "b", 2);
        session.commit();
        expectDelivery(consumer, "c", 1);
        // Rolls c back.
        disconnect(session);
        consumer = session(AUTO).createConsumer(queue());
        expectDelivery(consumer, "c", 2);
        expectNothing(consumer);
    }

    public void xaBranchesCommitAndRollBack() throws Exception {
        MessageConsumer consumer = session(AUTO).createConsumer(queue());
        XASession session = xaSession();
        XAResource xa = session.getXAResource();
        Xid undone = branch(session, id + 1, () -> send(session, queue(), "undone"));
        same("vote", XAResource.XA_OK, xa.prepare(undone));
        xa.rollback(undone);
        Xid two = branch(session, id + 2, () -> send(session, queue(), "two-phase"));
        same("vote", XAResource.XA_OK, xa.prepare(two));
        expectNothing(consumer);
        xa.commit(two, false);
        xa.commit(branch(session, id + 3, () -> send(session, queue(), "one-phase")), true);
        expectOnly(consumer, "two-phase", "one-phase");
        same(
                "vote of an empty branch",
                XAResource.XA_RDONLY,
                xa.prepare(branch(session, id + 4, () -> {})));
        same(
                "error code",
                XAException.XAER_NOTA,
                refused(XAException.class, "second commit", () -> xa.commit(two, false)).errorCode);
    }

    public void preparedBranchOutlivesItsConnection() throws Exception {
        Session plain = session(AUTO);
        send(plain, queue(".in"), "input");
        XASession session = xaSession();
        Xid xid =
                branch(
                        session,
                        id,
                        () -> {
                            expect(session.createConsumer(queue(".in")), "input");
                            send(session, queue(".out"), "output");
                        });
        session.getXAResource().prepare(xid);
        disconnect(session);
        MessageConsumer in = plain.createConsumer(queue(".in"));
        MessageConsumer out = plain.createConsumer(queue(".out"));
        expectNothing(in, out);
        XAResource xa = xaSession().getXAResource();
        check(isInDoubt(xa, xid), "recover() does not list the prepared branch");
        xa.commit(xid, false);
        expect(out, "output");
        expectNothing(in, out);
        check(!isInDoubt(xa, xid), "recover() still lists the committed branch");
    }

    public void consumerGoesOnInANewBranchWhileItsLastIsPrepared() throws Exception {
        send(session(AUTO), queue(), "a", "b", "c", "d", "e");
        XASession session = xaSession();
        XAResource xa = session.getXAResource();
        MessageConsumer consumer =
                session.createConsumer(queue("?consumer.prefetchSize=0"));
        Xid first = branch(session, id + 1, () -> expect(consumer, "a"));
        xa.prepare(first);
        Xid second = branch(session, id + 2, () -> expect(consumer, "b", "c", "d"));
        xa.prepare(second);
        xa.commit(first, false);
        xa.commit(second, false);
        disconnect(session);
        expectOnly(session(AUTO).createConsumer(queue()), "e");
    }

    public void oneCommitMovesAMessageFromASubscriptionToAQueue() throws Exception {
        Session session = named(TX);
        MessageConsumer input = session.createDurableSubscriber(topic(), "sub");
        MessageConsumer output = session(AUTO).createConsumer(queue());
        send(session(AUTO), topic(), "input");
        expect(input, "input");
        send(session, queue(), "first attempt");
        session.rollback();
        expectDelivery(input, "input", 2);
        send(session, queue(), "second attempt");
        session.commit();
        disconnect(session);
        expectOnly(output, "second attempt");
        expectNothing(named(AUTO).createDurableSubscriber(topic(), "sub"));
    }

    public void transactionMayReceiveMoreThanItsPrefetch() throws Exception {
        sendInOneCommit(queue(), series(0, 50));
        Session session = session(TX, "jms.prefetchPolicy.all=5");
        expect(session.createConsumer(queue()), series(0, 50));
        session.commit();
        disconnect(session);
        expectNothing(session(AUTO).createConsumer(queue()));
    }

    public void consumerMayCloseBeforeItsTransactionCommits() throws Exception {
        send(session(AUTO), queue(), "a", "b");
        Session session = session(TX);
        MessageConsumer consumer = session.createConsumer(queue());
        expect(consumer, "a");
        consumer.close();
        session.commit();
        expectOnly(session(AUTO).createConsumer(queue()), "b");
    }
}
