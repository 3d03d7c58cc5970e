import java.util.ArrayList;
import java.util.List;
import javax.jms.InvalidSelectorException;
import javax.jms.MessageConsumer;
import javax.jms.Session;
import javax.jms.Topic;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ConsumerInfo;
import org.apache.activemq.command.SessionInfo;

/** Selectors on queues, topics and durable subscriptions. */
public class SelectorCases extends Fixture {
    public void selectiveConsumerLeavesTheRestInOrder() throws Exception {
        Session session = session(AUTO);
        sendWith(session, queue(), "a", "colour", "red", "size", 1);
        sendWith(session, queue(), "b", "colour", "blue", "size", 5);
        sendWith(session, queue(), "c", "colour", "red", "size", 9);
        sendWith(session, queue(), "d");
        expectOnly(session.createConsumer(queue(), "colour = 'red' AND size > 3"), "c");
        expectOnly(session.createConsumer(queue()), "a", "b", "d");
    }

    public void everyOperatorSelects() throws Exception {
        Session session = session(AUTO);
        String[][] table = {
            {"n BETWEEN 2 AND 3", "bc"},
            {"s IN ('apple', 'it''s')", "ac"},
            {"s LIKE 'a%'", "ab"},
            {"s LIKE 'a!_b' ESCAPE '!'", "b"},
            {"n * 2 + 1 = 5 or flag", "ab"},
            {"flag IS NULL", "bc"},
            {"NOT (n < 2.5)", "c"},
            {"JMSPriority = 4 AND JMSDeliveryMode = 'PERSISTENT' AND n <> 2", "ac"}
        };
        List<MessageConsumer> consumers = new ArrayList<>();
        for (String[] row : table)
            consumers.add(session.createConsumer(topic(), "(" + row[0] + ") OR last = TRUE"));
        sendWith(session, topic(), "a", "n", 1, "s", "apple", "flag", true);
        sendWith(session, topic(), "b", "n", 2L, "s", "a_b");
        sendWith(session, topic(), "c", "n", 3.0, "s", "it's");
        sendWith(session, topic(), ".", "last", true);
        for (int i = 0; i < table.length; i++) {
            String got = "";
            while (!got.endsWith(".")) got += text(next(consumers.get(i)));
            same(table[i][0], table[i][1] + ".", got);
        }
    }

    public void anotherSelectorStartsASubscriptionAfresh() throws Exception {
        Session session = named(AUTO);
        Topic topic = topic();
        session.createDurableSubscriber(topic, "sub", "n > 1", false).close();
        for (int n = 1; n <= 3; n++) sendWith(session, topic, "m" + n, "n", n);
        MessageConsumer consumer = session.createDurableSubscriber(topic, "sub", "n > 1", false);
        expect(consumer, "m2", "m3");
        consumer.close();
        sendWith(session, topic, "lost with the old selector", "n", 4);
        consumer = session.createDurableSubscriber(topic, "sub", "n > 0", false);
        sendWith(session, topic, "new", "n", 1);
        expectOnly(consumer, "new");
    }

    @BeyondActiveMQ("its selectors see only the first maxPageSize messages")
    public void selectorFindsAMessageDeepInTheBacklog() throws Exception {
        Session session = session(AUTO);
        sendInOneCommit(queue(), series(0, 5000));
        sendWith(session, queue(), "needle", "wanted", true);
        expectOnly(session.createConsumer(queue(), "wanted"), "needle");
        expect(session.createConsumer(queue()), series(0, 5000));
    }

    public void brokerRefusesASelectorThatDoesNotParse() throws Exception {
        // createConsumer would catch this by itself, so the command is made by hand.
        ActiveMQConnection connection = openWireOf(session(AUTO));
        SessionInfo session = new SessionInfo(connection.getConnectionInfo(), 99);
        connection.syncSendPacket(session);
        ConsumerInfo consumer = new ConsumerInfo(session, 1);
        consumer.setDestination((ActiveMQDestination) queue());
        consumer.setSelector("colour = = 'red'");
        refused(
                InvalidSelectorException.class,
                "bad selector",
                () -> connection.syncSendPacket(consumer));
    }
}
