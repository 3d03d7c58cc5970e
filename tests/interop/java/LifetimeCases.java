import java.util.HashSet;
import java.util.List;
import java.util.Set;
import javax.jms.DeliveryMode;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Session;
import org.apache.activemq.command.ActiveMQMessage;

/** Messages that come later, expire or end as dead letters. */
public class LifetimeCases extends Fixture {
    public void expiredPersistentMessageBecomesADeadLetter() throws Exception {
        // So the broker has to do it.
        Session session = session(AUTO, "jms.consumerExpiryCheckEnabled=false");
        MessageProducer producer = session.createProducer(queue());
        for (int mode : new int[] {DeliveryMode.NON_PERSISTENT, DeliveryMode.PERSISTENT}) {
            Message message =
                    session.createTextMessage(
                            mode == DeliveryMode.PERSISTENT ? "persistent" : "non-persistent");
            message.setStringProperty("run", id);
            producer.send(message, mode, 4, 300);
        }
        producer.send(session.createTextMessage("lasting"), DeliveryMode.PERSISTENT, 4, 600_000);
        Thread.sleep(450);
        expect(session.createConsumer(queue()), "lasting");
        MessageConsumer dlq = deadLetters();
        Message dead = expect(dlq, "persistent");
        same("JMSExpiration", 0L, dead.getJMSExpiration());
        check(dead.propertyExists("originalExpiration"), "no originalExpiration property");
        expectNothing(dlq);
    }

    public void poisonMessageBecomesADeadLetter() throws Exception {
        Session sender = session(AUTO);
        Session session = session(TX, "jms.redeliveryPolicy.maximumRedeliveries=2");
        sendWith(sender, queue(), "poison", "run", id);
        send(sender, queue(), "good");
        MessageConsumer consumer = session.createConsumer(queue());
        String messageId = null;
        for (int round = 1; round <= 3; round++) {
            messageId = expectDelivery(consumer, "poison", round).getJMSMessageID();
            session.rollback();
        }
        expect(consumer, "good");
        session.commit();
        disconnect(session);
        Message dead = expect(deadLetters(), "poison");
        same("JMSMessageID", messageId, dead.getJMSMessageID());
        if (dead instanceof ActiveMQMessage openWire)
            same("original destination", queue(), openWire.getOriginalDestination());
        check(
                dead.propertyExists("dlqDeliveryFailureCause"),
                "no dlqDeliveryFailureCause property");
        expectNothing(sender.createConsumer(queue()));
    }

    public void delayedMessageComesLater() throws Exception {
        Session session = session(AUTO);
        MessageConsumer consumer = session.createConsumer(queue());
        long start = System.nanoTime();
        sendWith(session, queue(), "later", "AMQ_SCHEDULED_DELAY", 1500L);
        send(session, queue(), "now");
        expect(consumer, "now", "later");
        long ms = (System.nanoTime() - start) / 1_000_000;
        // ActiveMQ may be up to a second early
        check(ms >= 450, "a delay of 1500 ms ended after " + ms);
    }

    @BeyondActiveMQ("it looks for expired messages every 30 seconds")
    public void messageExpiresWhileNoConsumerWaitsForIt() throws Exception {
        Session session = session(AUTO);
        Message message = session.createTextMessage("unwanted");
        message.setStringProperty("run", id);
        session.createProducer(queue()).send(message, DeliveryMode.PERSISTENT, 4, 100);
        expect(deadLetters(), "unwanted");
        same("left in the queue", List.of(), browse(session, queue(), null));
    }

    public void oneSubscribersDeadLetterLeavesAnothersCopyAlone() throws Exception {
        Session failing =
                on(connect(urlWith("jms.redeliveryPolicy.maximumRedeliveries=0"), id), TX);
        Session healthy = on(connect(url, id + "-healthy"), AUTO);
        MessageConsumer consumer = failing.createDurableSubscriber(topic(), "sub");
        healthy.createDurableSubscriber(topic(), "sub").close();
        sendWith(healthy, topic(), "poison", "run", id);
        expect(consumer, "poison");
        failing.rollback();
        receiveNothingUntilADeadLetter(consumer);
        expectOnly(deadLetters(), "poison");
        expectDelivery(healthy.createDurableSubscriber(topic(), "sub"), "poison", 1);
        expectNothing(consumer);
    }

    public void scheduleRepeatsAsOftenAsAsked() throws Exception {
        Session session = session(AUTO);
        MessageConsumer consumer = session.createConsumer(queue());
        sendWith(session, queue(), "tick", "AMQ_SCHEDULED_PERIOD", 100L, "AMQ_SCHEDULED_REPEAT", 2);
        Set<String> ids = new HashSet<>();
        for (int i = 0; i < 3; i++) ids.add(expect(consumer, "tick").getJMSMessageID());
        same("different message IDs", 3, ids.size());
        expectNothing(consumer);
    }
}
