# kubectl port-forward service/nsqadmin 4171
apiVersion: v1
kind: Service
metadata:
  name: nsqadmin
spec:
  selector: {app: nsqadmin}
  ports:
    - {name: http, port: 4171}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nsqadmin
spec:
  replicas: 1
  selector:
    matchLabels: {app: nsqadmin}
  template:
    metadata:
      labels: {app: nsqadmin}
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
          secret:
            secretName: millrace
            defaultMode: 0440
            items: [{key: tokens, path: tokens}]
      containers:
        - name: nsqadmin
          image: millrace
          command: [nsqadmin]
          args:
            - --lookupd-http-address=nsqlookupd:4161
            - --token-file=/etc/nsq/tokens
            - --log-format=json
          ports:
            - {name: http, containerPort: 4171}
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
