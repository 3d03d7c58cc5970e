# One broker, and KEDA scaling the Deployment `baker` by the size of the queue `orders`.
# See docs/http-api.md#keda. Put your own image and password in first.
apiVersion: v1
kind: Secret
metadata:
  name: mantou-users
  namespace: bakery
stringData:
  users.properties: |
    keda=change-this
  keda-username: keda
  keda-password: change-this
---
apiVersion: v1
kind: Service
metadata:
  name: mantou
  namespace: bakery
spec:
  selector: {app: mantou}
  ports:
    - {name: openwire, port: 61616}
    - {name: stomp, port: 61613}
    - {name: http, port: 8161}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: mantou
  namespace: bakery
spec:
  serviceName: mantou
  replicas: 1
  selector:
    matchLabels: {app: mantou}
  template:
    metadata:
      labels: {app: mantou}
    spec:
      # Or Kubernetes would add MANTOU_* variables of its own, after the Service's name.
      enableServiceLinks: false
      securityContext: {fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: mantou
          image: registry.example.com/mantou  # built from deploy/Containerfile
          env:
            # Each name by which the Service is called. Any other gets a 403.
            - name: MANTOU_HTTP_ALLOWED_HOSTS
              value: mantou,mantou.bakery,mantou.bakery.svc,mantou.bakery.svc.cluster.local
            - name: MANTOU_USERS_FILE
              value: /etc/mantou/users.properties
          livenessProbe:
            httpGet: {path: /healthz, port: 8161}
          readinessProbe:
            httpGet: {path: /readyz, port: 8161}
          volumeMounts:
            - {name: data, mountPath: /var/lib/mantou}
            - {name: users, mountPath: /etc/mantou, readOnly: true}
      volumes:
        - name: users
          secret: {secretName: mantou-users}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: mantou
  namespace: bakery
spec:
  secretTargetRef:
    - {parameter: username, name: mantou-users, key: keda-username}
    - {parameter: password, name: mantou-users, key: keda-password}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: baker
  namespace: bakery
spec:
  scaleTargetRef: {name: baker}
  triggers:
    - type: activemq
      authenticationRef: {name: mantou}
      metadata:
        managementEndpoint: mantou.bakery:8161
        brokerName: localhost
        # For the shared subscription `billing`, write Mantou.Shared.billing.
        destinationName: orders
        targetQueueSize: "100"
