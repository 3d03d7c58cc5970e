<beans xmlns="http://www.springframework.org/schema/beans">
  <bean id="staff" class="org.eclipse.jetty.security.HashLoginService">
    <property name="config" value="${activemq.conf}/jetty-realm.properties"/>
  </bean>
  <bean id="looking" class="org.eclipse.jetty.util.security.Constraint">
    <property name="roles" value="visitor,owner"/>
    <property name="authenticate" value="true"/>
  </bean>
  <bean id="changing" class="org.eclipse.jetty.util.security.Constraint">
    <property name="roles" value="owner"/>
    <property name="authenticate" value="true"/>
  </bean>
  <bean id="door" class="org.eclipse.jetty.security.ConstraintSecurityHandler">
    <property name="loginService" ref="staff"/>
    <property name="constraintMappings">
      <list>
        <bean class="org.eclipse.jetty.security.ConstraintMapping">
          <property name="constraint" ref="looking"/>
          <property name="pathSpec" value="/api/*,*.jsp"/>
        </bean>
        <bean class="org.eclipse.jetty.security.ConstraintMapping">
          <property name="constraint" ref="changing"/>
          <property name="pathSpec" value="*.action"/>
        </bean>
      </list>
    </property>
  </bean>
  <bean id="address" class="org.apache.activemq.web.WebConsolePort" init-method="start">
    <property name="host" value="127.0.0.1"/>
    <property name="port" value="7161"/>
  </bean>
  <bean class="org.springframework.beans.factory.config.MethodInvokingFactoryBean">
    <property name="arguments">
      <bean class="org.eclipse.jetty.server.ServerConnector">
        <property name="host" value="#{systemProperties['jetty.host']}"/>
        <property name="port" value="#{systemProperties['jetty.port']}"/>
      </bean>
    </property>
  </bean>
</beans>
