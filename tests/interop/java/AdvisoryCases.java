import java.util.function.Predicate;
import javax.jms.DeliveryMode;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Session;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.ConnectionId;
import org.apache.activemq.command.ConnectionInfo;
import org.apache.activemq.command.ConsumerInfo;
import org.apache.activemq.command.DataStructure;
import org.apache.activemq.command.ProducerInfo;
import org.apache.activemq.command.RemoveInfo;

/** Advisory messages, and the client features that are built on them. */
public class AdvisoryCases extends Fixture {
    public void consumersAreCounted() throws Exception {
        Session session = session(AUTO);
        MessageConsumer watch =
                session.createConsumer(
                        session.createTopic("ActiveMQ.Advisory.Consumer.Queue." + id));
        MessageConsumer consumer = session(AUTO).createConsumer(queue());
        same("consumerCount after open", 1, next(watch).getIntProperty("consumerCount"));
        consumer.close();
        same("consumerCount after close", 0, next(watch).getIntProperty("consumerCount"));
    }

    public void destinationSourceFollowsDestinations() throws Exception {
        Session session = session(AUTO);
        send(session, queue(".old"), "x");
        var source = openWireOf(session(AUTO)).getDestinationSource();
        eventually("existing queue listed", () -> source.getQueues().contains(queue(".old")));
        send(session, topic(".new"), "x");
        eventually("new topic listed", () -> source.getTopics().contains(topic(".new")));
        openWireOf(session).destroyDestination((ActiveMQDestination) queue(".old"));
        eventually("destroyed queue unlisted", () -> !source.getQueues().contains(queue(".old")));
    }

    public void connectionsAreAnnounced() throws Exception {
        MessageConsumer watcher = watch("Connection");
        Session session = named(AUTO);
        ConnectionId connection = openWireOf(session).getConnectionInfo().getConnectionId();
        skipUntil(
                watcher,
                about -> about instanceof ConnectionInfo info && id.equals(info.getClientId()));
        disconnect(session);
        skipUntil(
                watcher,
                about -> about instanceof RemoveInfo gone && connection.equals(gone.getObjectId()));
    }

    public void producersAreCounted() throws Exception {
        MessageConsumer watcher = watch("Producer.Queue." + id);
        MessageProducer producer = session(AUTO).createProducer(queue());
        Message opened = next(watcher);
        same("producerCount after open", 1, opened.getIntProperty("producerCount"));
        same("destination", queue(), ((ProducerInfo) subjectOf(opened)).getDestination());
        producer.close();
        same("producerCount after close", 0, next(watcher).getIntProperty("producerCount"));
    }

    public void lateWatcherHearsOfConsumersThatAreAlreadyThere() throws Exception {
        named(AUTO).createDurableSubscriber(topic(), "sub", "n > 1", false);
        ConsumerInfo consumer = (ConsumerInfo) subjectOf(next(watch("Consumer.Topic." + id)));
        same("subscription name", "sub", consumer.getSubscriptionName());
        same("selector", "n > 1", consumer.getSelector());
    }

    public void expiryIsAnnounced() throws Exception {
        MessageConsumer watcher = watch("Expired.Queue." + id);
        Session session = session(AUTO);
        Message message = session.createTextMessage("brief");
        session.createProducer(queue()).send(message, DeliveryMode.PERSISTENT, 4, 300);
        eventually(
                "the time to live ends",
                () -> System.currentTimeMillis() > message.getJMSExpiration());
        expectNothing(session.createConsumer(queue()));
        Message advisory = next(watcher);
        // The property's name is misspelled in ActiveMQ, and programs rely on that.
        same(
                "orignalMessageId",
                message.getJMSMessageID(),
                advisory.getStringProperty("orignalMessageId"));
        same(
                "subject",
                message.getJMSMessageID(),
                ((Message) subjectOf(advisory)).getJMSMessageID());
    }

    public void deadLettersAreAnnounced() throws Exception {
        MessageConsumer watcher = watch("MessageDLQd.Queue." + id);
        send(session(AUTO), queue(), "poison");
        Session session = session(TX, "jms.redeliveryPolicy.maximumRedeliveries=0");
        Message poison = expect(session.createConsumer(queue()), "poison");
        session.rollback();
        same(
                "subject",
                poison.getJMSMessageID(),
                ((Message) subjectOf(next(watcher))).getJMSMessageID());
    }

    private MessageConsumer watch(String subject) throws JMSException {
        Session session = session(AUTO);
        return session.createConsumer(session.createTopic("ActiveMQ.Advisory." + subject));
    }

    private static DataStructure subjectOf(Message advisory) {
        return ((ActiveMQMessage) advisory).getDataStructure();
    }

    private static void skipUntil(MessageConsumer watcher, Predicate<DataStructure> wanted)
            throws JMSException {
        DataStructure subject;
        do {
            subject = subjectOf(next(watcher));
        } while (!wanted.test(subject));
    }
}
