import java.util.ArrayList;
import java.util.List;
import javax.jms.DeliveryMode;
import javax.jms.MapMessage;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.Session;
import javax.jms.Topic;

/** The Java halves of tests whose other half, reached through {@code ask}, is in Python. */
public class Steps extends Fixture {
    public void sendAwkwardTextAndExpectItBack() throws Exception {
        Session session = session(AUTO);
        Message out = session.createTextMessage(AWKWARD_TEXT);
        out.setStringProperty("note", AWKWARD_HEADER);
        out.setIntProperty("count", 3);
        out.setJMSCorrelationID("order-17");
        out.setJMSType("invoice");
        out.setJMSReplyTo(queue(".reply"));
        session.createProducer(queue()).send(out, DeliveryMode.PERSISTENT, 7, 0);
        ask("answer", out.getJMSMessageID());
        Message back =
                expect(session.createConsumer(queue(".reply")), AWKWARD_TEXT.replace("\0", ""));
        same("property", AWKWARD_HEADER, back.getStringProperty("note"));
        same("JMSCorrelationID", "order-17", back.getJMSCorrelationID());
        same("JMSType", "receipt", back.getJMSType());
        same("JMSPriority", 2, back.getJMSPriority());
        same("JMSReplyTo", topic(), back.getJMSReplyTo());
        same("JMSDeliveryMode", DeliveryMode.PERSISTENT, back.getJMSDeliveryMode());
    }

    public void expectAwkwardText() throws Exception {
        expect(session(AUTO).createConsumer(queue()), AWKWARD_TEXT);
    }

    public void echoBytes() throws Exception {
        Session session = session(AUTO);
        byte[] body = bytesOf(next(session.createConsumer(queue())));
        session.createProducer(queue(".reply")).send(bytesMessage(session, body));
    }

    public void sendMapAndExpectItBack() throws Exception {
        Session session = session(AUTO);
        MapMessage out = session.createMapMessage();
        out.setString("name", "\u9992\u5934");
        out.setString("filling", "none");
        session.createProducer(queue()).send(out);
        ask("answer");
        MapMessage back = (MapMessage) next(session.createConsumer(queue(".reply")));
        same("name", "\u9992\u5934", back.getObject("name"));
        same("filling", "none", back.getObject("filling"));
    }

    public void lendTheSubscription() throws Exception {
        Session session = named(AUTO);
        session.createDurableSubscriber(topic(), "sub").close();
        send(session, topic(), series(0, 6));
        expect(session.createDurableSubscriber(topic(), "sub"), "m0", "m1");
        disconnect(session);
        ask("take_two");
        expectOnly(named(AUTO).createDurableSubscriber(topic(), "sub"), "m4", "m5");
    }

    public void rejectARepeatAsAlreadySeen() throws Exception {
        Session session = on(connect(failover(ask("open_proxy")), null), AUTO);
        MessageConsumer consumer = session.createConsumer(queue());
        Session sender = session(AUTO);
        ask("swallow_requests");
        sendWith(sender, queue(), "seen", "run", id);
        // Its acknowledgement is lost, so the broker delivers it again.
        expect(consumer, "seen");
        ask("cut");
        send(sender, queue(), "next");
        expectOnly(consumer, "next");
        disconnect(session);
        expectNothing(deadLetters(), sender.createConsumer(queue()));
    }

    public void stayConnectedThroughRewinds() throws Exception {
        Session session = on(connect(failover(url), id), AUTO);
        Topic topic = session.createTopic("retained." + id);
        MessageConsumer consumer = session.createDurableSubscriber(topic, "sub");
        send(session(AUTO), topic, series(0, 5));
        List<String> ids = new ArrayList<>();
        for (String text : series(0, 5)) ids.add(expect(consumer, text).getJMSMessageID());
        for (int round = 0; round < 2; round++) {
            roundTrip(session);
            ask("rewind");
            for (int n = 0; n < 5; n++)
                same("JMSMessageID", ids.get(n), expect(consumer, "m" + n).getJMSMessageID());
        }
        send(session, topic, "live");
        expectOnly(consumer, "live");
        disconnect(session);
        expectNothing(named(AUTO).createDurableSubscriber(topic, "sub"));
    }
}
