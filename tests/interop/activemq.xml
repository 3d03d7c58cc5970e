<beans xmlns="http://www.springframework.org/schema/beans">
  <broker xmlns="http://activemq.apache.org/schema/core" schedulerSupport="true">
    <destinationPolicy>
      <policyMap>
        <policyEntries>
          <policyEntry queue="prioritized.>" prioritizedMessages="true"/>
          <policyEntry topic="prioritized.>" prioritizedMessages="true"/>
        </policyEntries>
      </policyMap>
    </destinationPolicy>
  </broker>
</beans>
