package directory;

import jakarta.jms.JMSException;
import jakarta.jms.Session;
import java.util.Scanner;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.jms.annotation.JmsListener;
import org.springframework.jms.core.JmsTemplate;
import org.springframework.messaging.handler.annotation.Header;

/**
 * Publishes each line of its input as a user update, and answers each update that it receives in
 * the same transaction. The update "flaky" fails once, after its answer has been sent.
 */
@SpringBootApplication
public class UserDirectory {
    @JmsListener(destination = "spring.updates", subscription = "directory")
    void synchronize(String user, @Header("JMSXDeliveryCount") int delivery, Session session)
            throws JMSException {
        session.createProducer(session.createTopic("spring.synchronized"))
                .send(session.createTextMessage(user));
        if (user.equals("flaky") && delivery == 1) {
            throw new IllegalStateException("The first attempt fails on purpose.");
        }
    }

    public static void main(String[] arguments) {
        try (ConfigurableApplicationContext context =
                SpringApplication.run(UserDirectory.class, arguments)) {
            JmsTemplate template = context.getBean(JmsTemplate.class);
            System.out.println("started");
            for (Scanner input = new Scanner(System.in); input.hasNextLine(); ) {
                template.convertAndSend("spring.updates", input.nextLine());
            }
        }
    }
}
