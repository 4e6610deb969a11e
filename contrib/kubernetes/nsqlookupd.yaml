# Consumers poll nsqlookupd:4161. Each replica holds the whole view.
apiVersion: v1
kind: Service
metadata:
  name: nsqlookupd
spec:
  selector: {app: nsqlookupd}
  ports:
    - {name: http, port: 4161}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nsqlookupd
spec:
  replicas: 2
  selector:
    matchLabels: {app: nsqlookupd}
  template:
    metadata:
      labels: {app: nsqlookupd}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: secrets
          secret: {secretName: millrace, defaultMode: 0440}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: nsqlookupd}
      containers:
        - name: nsqlookupd
          image: millrace
          command: [nsqlookupd]
          args:
            # Every node gossips, so NSQ's registration port stays shut.
            - --tcp-address=
            - --broadcast-address=$(POD_IP)
            - --gossip-address=:5160
            - --join=nsqd:5150
            - --cluster-name=$(POD_NAMESPACE)
            - --gossip-key-file=/etc/nsq/gossip.keys
            - --token-file=/etc/nsq/tokens
            - --log-format=json
          env:
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: http, containerPort: 4161}
            - {name: gossip-tcp, containerPort: 5160}
            - {name: gossip-udp, containerPort: 5160, protocol: UDP}
          livenessProbe:
            httpGet: {path: /ping, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /ping, port: http}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: secrets, mountPath: /etc/nsq, readOnly: true}
