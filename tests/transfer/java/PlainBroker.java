import org.apache.activemq.broker.BrokerService;

/** An ActiveMQ of whatever version is on the class path. Arguments: its folder and its URL. */
public class PlainBroker {
    public static void main(String[] arguments) throws Exception {
        BrokerService broker = new BrokerService();
        broker.setDataDirectory(arguments[0]);
        broker.setUseJmx(false);
        broker.setSchedulerSupport(true);
        broker.addConnector(arguments[1]);
        broker.start();
        System.out.println("started");
        broker.waitUntilStopped();
    }
}
