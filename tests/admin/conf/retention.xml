<beans xmlns="http://www.springframework.org/schema/beans">
  <broker xmlns="http://activemq.apache.org/schema/core" brokerName="localhost">
    <destinationPolicy>
      <policyMap>
        <policyEntries>
          <policyEntry topic="kept.>"><?mantou retention="7d"?></policyEntry>
          <policyEntry queue="small"><?mantou max_bytes="1kb" full_timeout="0s"?></policyEntry>
        </policyEntries>
      </policyMap>
    </destinationPolicy>
    <destinationInterceptors>
      <virtualDestinationInterceptor>
        <virtualDestinations>
          <virtualTopic name="VirtualTopic.>"/>
          <compositeQueue name="fork">
            <forwardTo>
              <queue physicalName="fork.all"/>
              <filteredDestination queue="fork.big" selector="big"/>
            </forwardTo>
          </compositeQueue>
        </virtualDestinations>
      </virtualDestinationInterceptor>
    </destinationInterceptors>
  </broker>
</beans>
