import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.eclipse.paho.client.mqttv3.IMqttDeliveryToken;
import org.eclipse.paho.client.mqttv3.MqttCallback;
import org.eclipse.paho.client.mqttv3.MqttClient;
import org.eclipse.paho.client.mqttv3.MqttConnectOptions;
import org.eclipse.paho.client.mqttv3.MqttMessage;
import org.eclipse.paho.client.mqttv3.persist.MemoryPersistence;

/** The device of test_devices.py, over MQTT 3.1.1. Usage: PahoDevice PORT NAME COUNT */
public class PahoDevice implements MqttCallback {
    private final BlockingQueue<String> replies = new LinkedBlockingQueue<>();

    public static void main(String[] arguments) throws Exception {
        String name = arguments[1];
        int count = Integer.parseInt(arguments[2]);
        PahoDevice device = new PahoDevice();
        MqttClient client =
                new MqttClient("tcp://127.0.0.1:" + arguments[0], name, new MemoryPersistence());
        client.setCallback(device);
        MqttConnectOptions options = new MqttConnectOptions();
        options.setMqttVersion(MqttConnectOptions.MQTT_VERSION_3_1_1);
        options.setCleanSession(false);
        client.connect(options);
        if (count == 0) client.subscribe(name + "/commands/+", 2);
        for (int n = 0; n < count; n++) {
            byte[] reply = device.replies.take().getBytes(UTF_8);
            client.publish("VirtualTopic/" + name, reply, 2, false);
        }
        client.disconnect(0);
        System.exit(0);
    }

    @Override
    public void messageArrived(String topic, MqttMessage command) {
        replies.add(topic + " " + command.getQos() + " " + new String(command.getPayload(), UTF_8));
    }

    @Override
    public void connectionLost(Throwable cause) {
        cause.printStackTrace();
        System.exit(1);
    }

    @Override
    public void deliveryComplete(IMqttDeliveryToken token) {}
}
