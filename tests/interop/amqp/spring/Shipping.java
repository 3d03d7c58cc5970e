package shipping;

import jakarta.jms.ConnectionFactory;
import java.util.concurrent.CountDownLatch;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.jms.annotation.JmsListener;
import org.springframework.jms.config.DefaultJmsListenerContainerFactory;
import org.springframework.messaging.handler.annotation.Header;
import org.springframework.messaging.handler.annotation.SendTo;

/**
 * Three listeners share a durable subscription, and answer each order in the same transaction. None
 * is answered until three are in hand at once. The order "flaky" fails once.
 */
@SpringBootApplication
public class Shipping {
    private final CountDownLatch together = new CountDownLatch(3);

    @Bean
    ConnectionFactory connectionFactory(@Value("${url}") String url) {
        return new JmsConnectionFactory(url);
    }

    @Bean
    DefaultJmsListenerContainerFactory jmsListenerContainerFactory(ConnectionFactory connections) {
        var factory = new DefaultJmsListenerContainerFactory();
        factory.setConnectionFactory(connections);
        factory.setPubSubDomain(true);
        factory.setReplyPubSubDomain(false);
        factory.setSubscriptionShared(true);
        factory.setSubscriptionDurable(true);
        factory.setSessionTransacted(true);
        return factory;
    }

    @JmsListener(destination = "${name}.orders", subscription = "${name}", concurrency = "3-3")
    @SendTo("${name}.shipped")
    String ship(String order, @Header("JMSXDeliveryCount") int delivery)
            throws InterruptedException {
        together.countDown();
        together.await();
        if (order.equals("flaky") && delivery == 1) {
            throw new IllegalStateException("The first attempt fails on purpose.");
        }
        return order;
    }

    public static void main(String[] arguments) {
        SpringApplication.run(Shipping.class, arguments);
    }
}
