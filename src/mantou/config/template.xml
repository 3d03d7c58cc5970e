<?xml version="1.0" encoding="UTF-8"?>
<!-- This is ActiveMQ's format. After a change, run: mantou config check -->
<beans xmlns="http://www.springframework.org/schema/beans"
       xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
       xsi:schemaLocation="
         http://www.springframework.org/schema/beans http://www.springframework.org/schema/beans/spring-beans.xsd
         http://activemq.apache.org/schema/core http://activemq.apache.org/schema/core/activemq-core.xsd">

  <!-- Fills each placeholder from the environment. -->
  <bean class="org.springframework.context.support.PropertySourcesPlaceholderConfigurer"/>

  <broker xmlns="http://activemq.apache.org/schema/core"
          brokerName="localhost" dataDirectory="${activemq.data}">

    <!-- Mantou's own settings are instructions, which ActiveMQ passes over. -->
    <?mantou http_host="127.0.0.1" http_port="8161"?>

    <!-- Keep a week of these topics' messages, so that subscriptions can be rewound:
    <destinationPolicy>
      <policyMap>
        <policyEntries>
          <policyEntry topic="events.>">
            <?mantou retention="7d"?>
          </policyEntry>
        </policyEntries>
      </policyMap>
    </destinationPolicy>
    -->

    <!-- Ask for a login. The password may be a hash from mantou passwd:
    <plugins>
      <simpleAuthenticationPlugin>
        <users>
          <authenticationUser username="admin" password="${ADMIN_PASSWORD}" groups="admins"/>
        </users>
      </simpleAuthenticationPlugin>
    </plugins>
    -->

    <!-- When the store is full, producers are refused after three seconds. -->
    <systemUsage>
      <systemUsage sendFailIfNoSpaceAfterTimeout="3000">
        <storeUsage><storeUsage limit="100 gb"/></storeUsage>
      </systemUsage>
    </systemUsage>

    <!-- 0.0.0.0 lets other machines in. Add users first. -->
    <transportConnectors>
      <transportConnector name="openwire" uri="tcp://127.0.0.1:61616"/>
      <transportConnector name="stomp" uri="stomp://127.0.0.1:61613"/>
      <!-- For devices, AMQP 1.0 programs and browsers:
      <transportConnector name="mqtt" uri="mqtt://127.0.0.1:1883"/>
      <transportConnector name="amqp" uri="amqp://127.0.0.1:5672"/>
      <transportConnector name="ws" uri="ws://127.0.0.1:61614"/>
      -->
    </transportConnectors>
  </broker>
</beans>
