# For gossip and consumers. A node that is full or draining is not ready, but
# must keep its name, or nobody could empty it.
apiVersion: v1
kind: Service
metadata:
  name: nsqd
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: nsqd}
  ports:
    - {name: tcp, port: 4150}
    - {name: http, port: 4151}
---
# For producers: only the nodes that take publishes.
apiVersion: v1
kind: Service
metadata:
  name: nsqd-publish
spec:
  selector: {app: nsqd}
  ports:
    - {name: tcp, port: 4150}
    - {name: http, port: 4151}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nsqd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: nsqd}
---
# Every topic is kept in three copies. A pod is ready without the others, but
# refuses publishes until three have found each other.
apiVersion: v1
kind: ConfigMap
metadata:
  name: nsqd
data:
  nsqd.cfg: |
    [[policy]]
    topic = "*"
    replicas = 3
---
# Keep at least three pods. Drain the highest-numbered one before lowering
# replicas: see docs/operations.md.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nsqd
spec:
  serviceName: nsqd
  replicas: 3
  # In order, one full node would keep those after it from starting.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: nsqd}
  template:
    metadata:
      labels: {app: nsqd}
    spec:
      terminationGracePeriodSeconds: 60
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
        - name: config
          configMap: {name: nsqd}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: nsqd}
      containers:
        - name: nsqd
          image: millrace
          command: [nsqd]
          args:
            - --config=/etc/nsqd/nsqd.cfg
            - --data-path=/data
            - --broadcast-address=$(POD_NAME).nsqd.$(POD_NAMESPACE).svc
            - --join=nsqd:5150
            # The pod's name may still resolve to its previous address.
            - --gossip-advertise-address=$(POD_IP)
            - --cluster-name=$(POD_NAMESPACE)
            - --gossip-key-file=/etc/nsq/gossip.keys
            - --token-file=/etc/nsq/tokens
            - --min-free-bytes=256MiB
            - --log-format=json
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: tcp, containerPort: 4150}
            - {name: http, containerPort: 4151}
            - {name: gossip-tcp, containerPort: 5150}
            - {name: gossip-udp, containerPort: 5150, protocol: UDP}
          livenessProbe:
            httpGet: {path: /ping, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: secrets, mountPath: /etc/nsq, readOnly: true}
            - {name: config, mountPath: /etc/nsqd, readOnly: true}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
