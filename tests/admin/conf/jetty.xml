<beans xmlns="http://www.springframework.org/schema/beans">
  <bean id="realm" class="org.eclipse.jetty.security.HashLoginService">
    <property name="config" value="${activemq.conf}/jetty-realm.properties"/>
  </bean>
</beans>
