import java.util.Scanner;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.camel.CamelContext;
import org.apache.camel.Exchange;
import org.apache.camel.builder.RouteBuilder;
import org.apache.camel.component.jms.JmsComponent;
import org.apache.camel.impl.DefaultCamelContext;
import org.messaginghub.pooled.jms.JmsPoolConnectionFactory;
import org.springframework.jms.connection.JmsTransactionManager;

/**
 * Moves orders from NAME.in to NAME.out, each in a transaction, until it reads a line. Arguments:
 * the broker's URL, and NAME.
 *
 * <p>Under a transaction manager Camel caches nothing, so each worker opens a consumer, takes one
 * message and closes it again. All else that it had prefetched goes back to the queue.
 */
public class Orders {
    static void process(Exchange exchange) throws InterruptedException {
        String order = exchange.getIn().getBody(String.class);
        System.out.println("attempt " + order + " " + exchange.getIn().getHeader("JMSRedelivered"));
        if (order.equals("poison")) {
            throw new IllegalArgumentException("This order fails on purpose.");
        }
        if (order.startsWith("slow")) {
            Thread.sleep(50);
        }
    }

    public static void main(String[] arguments) throws Exception {
        JmsPoolConnectionFactory pool = new JmsPoolConnectionFactory();
        pool.setConnectionFactory(new ActiveMQConnectionFactory(arguments[0]));
        String queue = "jms:queue:" + arguments[1];
        try (CamelContext camel = new DefaultCamelContext()) {
            camel.addComponent(
                    "jms", JmsComponent.jmsComponentTransacted(pool, new JmsTransactionManager(pool)));
            RouteBuilder.addRoutes(camel, routes -> routes
                    .from(queue + ".in?concurrentConsumers=5&cacheLevelName=CACHE_NONE")
                    .process(Orders::process)
                    .to(queue + ".out"));
            camel.start();
            System.out.println("started");
            new Scanner(System.in).nextLine();
        } finally {
            pool.stop();
        }
    }
}
