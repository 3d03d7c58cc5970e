<beans xmlns="http://www.springframework.org/schema/beans">
  <broker xmlns="http://activemq.apache.org/schema/core" brokerName="localhost">
    <plugins>
      <simpleAuthenticationPlugin>
        <users>
          <authenticationUser username="root" password="root-pw" groups="admins"/>
          <authenticationUser username="ann" password="ann-pw" groups="shop"/>
          <authenticationUser username="bob" password="bob-pw" groups="shop"/>
          <authenticationUser username="eve" password="eve-pw" groups="garden"/>
          <authenticationUser username="max" password="max-pw" groups="managers"/>
        </users>
      </simpleAuthenticationPlugin>
      <authorizationPlugin>
        <map>
          <authorizationMap>
            <authorizationEntries>
              <authorizationEntry queue=">" read="admins" write="admins" admin="admins"/>
              <authorizationEntry topic=">" read="admins" write="admins" admin="admins"/>
              <authorizationEntry queue="shop.>" read="shop" write="shop"/>
              <authorizationEntry topic="shop.>" read="shop" write="shop"/>
              <authorizationEntry topic="shop.events" admin="managers"/>
              <authorizationEntry topic="garden.>" read="garden" admin="garden"/>
            </authorizationEntries>
          </authorizationMap>
        </map>
      </authorizationPlugin>
    </plugins>
  </broker>
</beans>
