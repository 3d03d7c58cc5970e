<?xml version="1.0" encoding="UTF-8"?>
<!-- A bakery's broker, which uses most of what Mantou honours. -->
<beans xmlns="http://www.springframework.org/schema/beans"
       xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
       xsi:schemaLocation="
         http://www.springframework.org/schema/beans http://www.springframework.org/schema/beans/spring-beans.xsd
         http://activemq.apache.org/schema/core http://activemq.apache.org/schema/core/activemq-core.xsd">

  <bean class="org.springframework.beans.factory.config.PropertyPlaceholderConfigurer">
    <property name="locations">
      <list><value>file:${activemq.conf}/site.properties</value></list>
    </property>
  </bean>

  <broker xmlns="http://activemq.apache.org/schema/core" brokerName="${site.name}"
          dataDirectory="${activemq.data}" useJmx="true" schedulerSupport="true"
          populateJMSXUserID="true" offlineDurableSubscriberTimeout="86400000"
          schedulePeriodForDestinationPurge="10000">
    <?mantou max_subscriptions="5000" login_timeout="5s"?>

    <destinationInterceptors>
      <virtualDestinationInterceptor>
        <virtualDestinations>
          <virtualTopic name="orders.>" prefix="Shop.*." selectorAware="true"/>
          <compositeQueue name="intake" forwardOnly="false">
            <forwardTo>
              <topic physicalName="audit"/>
              <filteredDestination selector="weight &gt; 10" queue="heavy"/>
            </forwardTo>
          </compositeQueue>
        </virtualDestinations>
      </virtualDestinationInterceptor>
    </destinationInterceptors>

    <destinationPolicy>
      <policyMap>
        <policyEntries>
          <policyEntry queue="ovens.>" prioritizedMessages="true" queuePrefetch="1"
                       memoryLimit="64 mb" producerFlowControl="true" maxPageSize="500"
                       gcInactiveDestinations="true" inactiveTimeoutBeforeGC="30000">
            <deadLetterStrategy>
              <individualDeadLetterStrategy queuePrefix="burnt." processExpired="false"/>
            </deadLetterStrategy>
          </policyEntry>
          <policyEntry topic="events.>">
            <?mantou retention="7d"?>
            <pendingMessageLimitStrategy>
              <constantPendingMessageLimitStrategy limit="250"/>
            </pendingMessageLimitStrategy>
          </policyEntry>
        </policyEntries>
      </policyMap>
    </destinationPolicy>

    <destinations>
      <queue physicalName="注文"/>
      <topic physicalName="events.opened"/>
    </destinations>

    <managementContext><managementContext createConnector="false"/></managementContext>

    <persistenceAdapter>
      <kahaDB directory="${activemq.data}/kahadb" journalMaxFileLength="16mb"/>
    </persistenceAdapter>

    <plugins>
      <jaasAuthenticationPlugin configuration="bakery"/>
      <authorizationPlugin>
        <map>
          <authorizationMap>
            <authorizationEntries>
              <authorizationEntry queue="ovens.>" read="bakers" write="bakers, clerks" admin="bakers"/>
            </authorizationEntries>
          </authorizationMap>
        </map>
      </authorizationPlugin>
      <redeliveryPlugin>
        <redeliveryPolicyMap>
          <redeliveryPolicyMap>
            <redeliveryPolicyEntries>
              <redeliveryPolicy queue="ovens.>" maximumRedeliveries="3" useExponentialBackOff="true"
                                backOffMultiplier="2" maximumRedeliveryDelay="60000"/>
            </redeliveryPolicyEntries>
          </redeliveryPolicyMap>
        </redeliveryPolicyMap>
      </redeliveryPlugin>
    </plugins>

    <systemUsage>
      <systemUsage sendFailIfNoSpaceAfterTimeout="3000">
        <memoryUsage><memoryUsage limit="512 mb"/></memoryUsage>
        <storeUsage><storeUsage limit="20 gb"/></storeUsage>
        <tempUsage><tempUsage limit="5 gb"/></tempUsage>
      </systemUsage>
    </systemUsage>

    <transportConnectors>
      <transportConnector name="jms" allowLinkStealing="true"
          uri="nio://127.0.0.1:${site.port}?maximumConnections=200&amp;wireFormat.maxFrameSize=1048576"/>
      <transportConnector name="scripts"
          uri="stomp+nio://127.0.0.1:7613?transport.defaultHeartBeat=5000,0&amp;transport.closeAsync=false"/>
      <transportConnector name="sensors" uri="udp://127.0.0.1:7883"/>
    </transportConnectors>
  </broker>

  <import resource="jetty.xml"/>
</beans>
