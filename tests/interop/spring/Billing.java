package billing;

import java.util.concurrent.CountDownLatch;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.jms.annotation.JmsListener;
import org.springframework.jms.core.JmsTemplate;

/** A listener that was written for a queue. No order is billed until ten are in hand at once. */
@SpringBootApplication
public class Billing {
    private final CountDownLatch together = new CountDownLatch(10);
    private final JmsTemplate template;

    Billing(JmsTemplate template) {
        this.template = template;
    }

    @JmsListener(destination = "Mantou.Shared.billing.spring.orders.>", concurrency = "10")
    void bill(String order) throws InterruptedException {
        together.countDown();
        if (together.getCount() == 0) System.out.println("ten at once");
        together.await();
        template.convertAndSend("spring.invoices", order);
    }

    public static void main(String[] arguments) {
        SpringApplication.run(Billing.class, arguments);
        System.out.println("started");
    }
}
