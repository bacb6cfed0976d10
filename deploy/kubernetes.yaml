# Three replicas of the server, each with its own copy of the model. Build the image from the Dockerfile here.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: weir
spec:
  serviceName: weir
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: weir}
  template:
    metadata:
      labels: {app: weir}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      terminationGracePeriodSeconds: 120
      containers:
        - name: weir
          image: weir
          args:
            - serve
            - unsloth/Qwen3.5-4B-GGUF:Q4_K_M
            - --host=0.0.0.0
            - --allow-host=*
            - --prefix-cache-file=/var/lib/weir/prefixes
          env:
            - name: WEIR_API_KEY
              valueFrom:
                secretKeyRef: {name: weir, key: api-key}
          ports:
            - {name: http, containerPort: 8080}
          # Weir takes its threads and its budget from these.
          resources:
            limits: {cpu: "8", memory: 8Gi}
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
          # /health is 503 for as long as a first download takes, so liveness asks only for the port.
          livenessProbe:
            tcpSocket: {port: http}
            periodSeconds: 20
          # Replies under way go on while the pod leaves the service.
          lifecycle:
            preStop:
              exec: {command: [sleep, "60"]}
          volumeMounts:
            - {name: store, mountPath: /var/lib/weir}
  volumeClaimTemplates:
    - metadata:
        name: store
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
# Headless, so that a proxy or a gateway sees each replica, and can keep a conversation on one.
apiVersion: v1
kind: Service
metadata:
  name: weir
spec:
  clusterIP: None
  selector: {app: weir}
  ports:
    - {name: http, port: 8080, targetPort: http}
