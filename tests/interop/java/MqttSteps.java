import static java.nio.charset.StandardCharsets.UTF_8;

import javax.jms.DeliveryMode;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Session;
import javax.jms.Topic;

/** The JMS halves of the tests in mqtt/. */
public class MqttSteps extends Fixture {
    static final String TEXT = "\u9992\u5934 \uD83E\uDD5F";
    static final String QOS = "ActiveMQ.MQTT.QoS";

    public void answerARequest() throws Exception {
        Session session = session(AUTO);
        MessageConsumer consumer = session.createConsumer(topic(".*.temp"));
        ask("publish");
        Message request = next(consumer);
        byte[] everyByte = new byte[256];
        for (int i = 0; i < everyByte.length; i++) everyByte[i] = (byte) i;
        same("body", everyByte, bytesOf(request));
        same("JMSDestination", topic(".1.temp"), request.getJMSDestination());
        same("JMSReplyTo", topic(".replies.1"), request.getJMSReplyTo());
        same("JMSCorrelationID", "order-17", request.getJMSCorrelationID());
        same("room", TEXT, request.getObjectProperty("room"));
        same("content-type", "text/plain", request.getObjectProperty("content-type"));

        Message answer = session.createTextMessage(TEXT);
        answer.setJMSCorrelationID("order-17");
        answer.setJMSReplyTo(topic(".1.temp"));
        answer.setStringProperty("room", TEXT);
        answer.setStringProperty("content-type", "text/plain");
        session.createProducer(request.getJMSReplyTo()).send(answer);
    }

    public void exchangeAtEachQos() throws Exception {
        Session session = session(AUTO);
        MessageConsumer consumer = session.createConsumer(topic(".up"));
        for (int qos = 0; qos <= 2; qos++) {
            ask("publish", "" + qos);
            Message message = next(consumer);
            same(QOS, qos, message.getObjectProperty(QOS));
            int mode = qos > 0 ? DeliveryMode.PERSISTENT : DeliveryMode.NON_PERSISTENT;
            same("JMSDeliveryMode", mode, message.getJMSDeliveryMode());
        }
        MessageProducer producer = session.createProducer(topic(".down"));
        producer.send(session.createTextMessage("persistent"));
        producer.setDeliveryMode(DeliveryMode.NON_PERSISTENT);
        producer.send(session.createTextMessage("non-persistent"));
    }

    public void exchangeRetainedMessages() throws Exception {
        Session session = session(AUTO);
        MessageConsumer consumer = session.createConsumer(topic(".up?consumer.retroactive=true"));
        Message message = expectBytes(consumer, "from MQTT");
        same("ActiveMQ.Retained", true, message.getObjectProperty("ActiveMQ.Retained"));
        sendWith(session, topic(".down"), "from JMS", "ActiveMQ.Retain", true);
    }

    public void selectAndQueueDeviceTraffic() throws Exception {
        Session session = session(AUTO);
        Topic topic = session.createTopic("VirtualTopic." + id);
        MessageConsumer selective = session.createConsumer(topic, "room = 'attic'");
        MessageConsumer queued =
                session.createConsumer(session.createQueue("Consumer.a.VirtualTopic." + id));
        ask("publish");
        expectBytes(selective, "attic");
        expectBytes(queued, "hall");
        expectBytes(queued, "attic");
    }

    /** Sends a command, and is away while the device answers it and the one from STOMP. */
    public void commandADevice() throws Exception {
        Session session = on(connect(url, id + "-service"), AUTO);
        Topic replies = session.createTopic("VirtualTopic." + id);
        String selector = "JMSDeliveryMode = 'PERSISTENT' AND decoy IS NULL";
        MessageConsumer queued =
                session.createConsumer(session.createQueue("Consumer.a.VirtualTopic." + id));
        session.createDurableSubscriber(replies, "sub", selector, false).close();
        sendWith(session, replies, "decoy", "decoy", true);
        expect(queued, "decoy");
        send(session, topic(".commands.all"), TEXT);
        ask("answer");
        MessageConsumer durable = session.createDurableSubscriber(replies, "sub", selector, false);
        for (String command : new String[] {TEXT, "from STOMP"})
            for (MessageConsumer consumer : new MessageConsumer[] {durable, queued}) {
                Message reply = expectBytes(consumer, id + "/commands/all 2 " + command);
                same(QOS, 2, reply.getObjectProperty(QOS));
            }
    }

    private static Message expectBytes(MessageConsumer consumer, String text) throws JMSException {
        Message message = next(consumer);
        same("body", text, new String(bytesOf(message), UTF_8));
        return message;
    }
}
