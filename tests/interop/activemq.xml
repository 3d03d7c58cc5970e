<beans xmlns="http://www.springframework.org/schema/beans">
  <broker xmlns="http://activemq.apache.org/schema/core" schedulerSupport="true">
    <destinationPolicy>
      <policyMap>
        <policyEntries>
          <policyEntry queue="prioritized.>" prioritizedMessages="true"/>
          <policyEntry topic="prioritized.>" prioritizedMessages="true"/>
          <policyEntry queue="pulled.>" queuePrefetch="0"/>
          <policyEntry queue="small.>" memoryLimit="64kb">
            <pendingQueuePolicy><vmQueueCursor/></pendingQueuePolicy>
          </policyEntry>
          <policyEntry topic="retained.>">
            <?mantou retention="1h"?>
          </policyEntry>
        </policyEntries>
      </policyMap>
    </destinationPolicy>
  </broker>
</beans>
