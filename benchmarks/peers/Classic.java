import org.apache.activemq.broker.BrokerService;

/** ActiveMQ Classic from its Maven jars, on KahaDB. Usage: Classic FOLDER CONNECTOR_URL... */
public class Classic {
    public static void main(String[] args) throws Exception {
        BrokerService broker = new BrokerService();
        broker.setDataDirectory(args[0]);
        broker.setUseJmx(false);
        for (int i = 1; i < args.length; i++) broker.addConnector(args[i]);
        broker.start();
        broker.waitUntilStopped();
    }
}
