import static com.hivemq.client.mqtt.datatypes.MqttQos.EXACTLY_ONCE;
import static java.nio.charset.StandardCharsets.UTF_8;

import com.hivemq.client.mqtt.MqttGlobalPublishFilter;
import com.hivemq.client.mqtt.mqtt5.Mqtt5BlockingClient;
import com.hivemq.client.mqtt.mqtt5.Mqtt5Client;
import com.hivemq.client.mqtt.mqtt5.message.publish.Mqtt5Publish;

/** The device of test_devices.py, over MQTT 5. Usage: HiveMqDevice PORT NAME COUNT */
public class HiveMqDevice {
    public static void main(String[] arguments) throws Exception {
        String name = arguments[1];
        int count = Integer.parseInt(arguments[2]);
        Mqtt5BlockingClient client =
                Mqtt5Client.builder()
                        .identifier(name)
                        .serverHost("127.0.0.1")
                        .serverPort(Integer.parseInt(arguments[0]))
                        .buildBlocking();
        var commands = client.publishes(MqttGlobalPublishFilter.ALL);
        client.connectWith().cleanStart(false).sessionExpiryInterval(3600).send();
        if (count == 0)
            client.subscribeWith().topicFilter(name + "/commands/+").qos(EXACTLY_ONCE).send();
        for (int n = 0; n < count; n++) {
            Mqtt5Publish command = commands.receive();
            String text = new String(command.getPayloadAsBytes(), UTF_8);
            String reply = command.getTopic() + " " + command.getQos().getCode() + " " + text;
            client.publishWith()
                    .topic("VirtualTopic/" + name)
                    .qos(EXACTLY_ONCE)
                    .payload(reply.getBytes(UTF_8))
                    .send();
        }
        client.disconnect();
        System.exit(0);
    }
}
