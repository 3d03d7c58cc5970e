import java.util.List;
import java.util.Set;
import javax.jms.Destination;
import javax.jms.InvalidDestinationException;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.TemporaryQueue;
import javax.jms.TemporaryTopic;
import javax.jms.Topic;
import org.apache.activemq.DestinationDoesNotExistException;

/** Temporary, wildcard, composite and virtual destinations. */
public class RoutingCases extends Fixture {
    public void temporaryQueueCarriesRepliesAndEndsWithItsOwner() throws Exception {
        Session client = session(AUTO);
        TemporaryQueue replies = client.createTemporaryQueue();
        // Connects after the queue was made.
        Session server = session(AUTO);
        Message request = client.createTextMessage("ping");
        request.setJMSReplyTo(replies);
        client.createProducer(queue()).send(request);
        Destination replyTo = expect(server.createConsumer(queue()), "ping").getJMSReplyTo();
        // By an advisory, so not at once.
        eventually(
                "the server hears of the temporary queue",
                () -> {
                    try {
                        send(server, replyTo, "pong");
                        return true;
                    } catch (InvalidDestinationException e) {
                        return false;
                    }
                });
        expect(client.createConsumer(replies), "pong");
        disconnect(client);
        eventually(
                "the temporary queue goes with its owner",
                () -> {
                    try {
                        send(server, replyTo, "late");
                        return false;
                    } catch (InvalidDestinationException | DestinationDoesNotExistException e) {
                        return true;
                    }
                });
    }

    public void wildcardsMatchOldAndNewDestinations() throws Exception {
        Session session = session(AUTO);
        MessageConsumer star = session.createConsumer(topic(".*.price"));
        MessageConsumer rest = session.createConsumer(topic(".eu.>"));
        for (String name : List.of("eu.price", "us.price", "eu.de.price", "us.volume"))
            send(session, topic("." + name), name);
        expect(star, "eu.price", "us.price");
        same(
                "JMSDestination",
                topic(".eu.de.price"),
                expect(rest, "eu.price", "eu.de.price").getJMSDestination());
        send(session, queue(".old"), "old");
        MessageConsumer queues = session.createConsumer(queue(".*"));
        expect(queues, "old");
        send(session, queue(".new"), "new");
        expect(queues, "new");
        expectNothing(star, rest, queues);
    }

    public void compositeDestinationReachesEachPart() throws Exception {
        Session session = session(AUTO);
        MessageConsumer topic = session.createConsumer(topic(".t"));
        send(session, queue(".a," + id + ".b,topic://" + id + ".t"), "copy");
        expect(topic, "copy");
        expect(session.createConsumer(queue(".a")), "copy");
        expect(session.createConsumer(queue(".b")), "copy");
        MessageConsumer both = session.createConsumer(queue(".c," + id + ".d"));
        send(session, queue(".d"), "d");
        expect(both, "d");
        send(session, queue(".c"), "c");
        expectOnly(both, "c");
    }

    public void virtualTopicFeedsEachConsumerQueue() throws Exception {
        Session session = session(AUTO);
        Topic topic = session.createTopic("VirtualTopic." + id);
        Queue queueA = session.createQueue("Consumer.A.VirtualTopic." + id);
        Queue queueB = session.createQueue("Consumer.B.VirtualTopic." + id);
        send(session, topic, "before the queues exist");
        MessageConsumer online = session.createConsumer(queueA);
        MessageConsumer plain = session.createConsumer(topic);
        session.createConsumer(queueB).close();
        send(session, topic, "1", "2");
        expect(online, "1", "2");
        expect(plain, "1", "2");
        expectOnly(session.createConsumer(queueB), "1", "2");
    }

    public void wildcardSubscriptionKeepsMessagesOfTopicsMadeLater() throws Exception {
        Session session = named(AUTO);
        send(session, topic(".old"), "before the subscription");
        session.createDurableSubscriber(topic(".>"), "sub").close();
        send(session, topic(".old"), "old");
        send(session, topic(".new.deeper"), "new");
        send(session, topic("-unrelated"), "unrelated");
        MessageConsumer consumer = session.createDurableSubscriber(topic(".>"), "sub");
        same("backlog", Set.of("old", "new"), Set.of(text(next(consumer)), text(next(consumer))));
        expectNothing(consumer);
    }

    @BeyondActiveMQ("it serves such a backlog topic by topic")
    public void wildcardSubscriptionKeepsTheOrderAcrossTopics() throws Exception {
        Session session = named(AUTO);
        session.createDurableSubscriber(topic(".*"), "sub").close();
        for (int n = 0; n < 12; n++) send(session, topic("." + n % 3), "m" + n);
        expectOnly(session.createDurableSubscriber(topic(".*"), "sub"), series(0, 12));
    }

    public void temporaryTopicReachesItsOwner() throws Exception {
        Session owner = session(AUTO);
        TemporaryTopic topic = owner.createTemporaryTopic();
        MessageConsumer consumer = owner.createConsumer(topic);
        Session sender = session(AUTO, "jms.watchTopicAdvisories=false");
        send(sender, topic, "hello");
        expect(consumer, "hello");
        consumer.close();
        topic.delete();
        refused(JMSException.class, "send after delete", () -> send(sender, topic, "late"));
    }
}
