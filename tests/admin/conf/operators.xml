<beans xmlns="http://www.springframework.org/schema/beans">
  <broker xmlns="http://activemq.apache.org/schema/core" brokerName="localhost">
    <destinationInterceptors>
      <virtualDestinationInterceptor>
        <virtualDestinations>
          <compositeQueue name="shop.router">
            <forwardTo><queue physicalName="shop.out"/></forwardTo>
          </compositeQueue>
        </virtualDestinations>
      </virtualDestinationInterceptor>
    </destinationInterceptors>
    <plugins>
      <simpleAuthenticationPlugin>
        <users>
          <authenticationUser username="root" password="root-pw" groups="admins"/>
          <authenticationUser username="op" password="op-pw" groups="ops"/>
        </users>
      </simpleAuthenticationPlugin>
      <authorizationPlugin>
        <map>
          <authorizationMap>
            <authorizationEntries>
              <authorizationEntry queue=">" read="admins" write="admins" admin="admins"/>
              <authorizationEntry topic=">" read="admins" write="admins" admin="admins"/>
              <authorizationEntry queue="shop.>" read="ops" write="ops" admin="ops"/>
              <authorizationEntry topic="shop.>" read="ops" write="ops" admin="ops"/>
              <authorizationEntry queue="drop.>" write="ops"/>
              <authorizationEntry queue="ActiveMQ.DLQ" read="ops" admin="ops"/>
            </authorizationEntries>
          </authorizationMap>
        </map>
      </authorizationPlugin>
    </plugins>
  </broker>
</beans>
