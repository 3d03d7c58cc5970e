<beans xmlns="http://www.springframework.org/schema/beans">
  <broker xmlns="http://activemq.apache.org/schema/core" brokerName="localhost">
    <plugins>
      <simpleAuthenticationPlugin>
        <users>
          <authenticationUser username="root" password="root-pw" groups="admins"/>
          <authenticationUser username="member" password="member-pw" groups="shop,billers"/>
          <authenticationUser username="reader" password="reader-pw" groups="shop"/>
          <authenticationUser username="topics" password="topics-pw" groups="shop,managers"/>
          <authenticationUser username="keeper" password="keeper-pw" groups="keepers"/>
          <authenticationUser username="scaler" password="scaler-pw" groups="billers"/>
          <authenticationUser username="nobody" password="nobody-pw" groups="others"/>
        </users>
      </simpleAuthenticationPlugin>
      <authorizationPlugin>
        <map>
          <authorizationMap>
            <authorizationEntries>
              <authorizationEntry queue=">" read="admins" write="admins" admin="admins"/>
              <authorizationEntry topic=">" read="admins" write="admins" admin="admins"/>
              <authorizationEntry topic="shop.>" read="shop" admin="managers"/>
              <authorizationEntry queue="out" write="shop,keepers,billers"/>
              <authorizationEntry queue="Mantou.Shared.billing" read="billers" admin="keepers"/>
              <authorizationEntry queue="Mantou.Shared.new" read="billers"/>
            </authorizationEntries>
          </authorizationMap>
        </map>
      </authorizationPlugin>
    </plugins>
  </broker>
</beans>
