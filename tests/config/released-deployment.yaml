# config/manifests/deployment.yaml of the release 4df78d2
apiVersion: v1
kind: ConfigMap
metadata:
  name: topostream-policy
  namespace: topostream
data:
  policy.yaml: |
    schedulerNames: [topostream]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: topostream
  namespace: topostream
spec:
  replicas: 2 # They share the pools, or else one stands by.
  selector:
    matchLabels: {app: topostream}
  template:
    metadata:
      labels: {app: topostream}
    spec:
      serviceAccountName: topostream
      enableServiceLinks: false # A Service named topostream-kafka would otherwise set our variables.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app: topostream}
      containers:
        - name: topostream
          image: topostream:0.1.0
          args: [run, --policy, /etc/topostream/policy.yaml]
          env:
            - {name: TOPOSTREAM_KAFKA, value: "kafka:9092"}
            - {name: TOPOSTREAM_LISTEN, value: "0.0.0.0:9464"}
          envFrom: # TLS and SASL settings, if any
            - secretRef: {name: topostream-kafka, optional: true}
          ports:
            - {name: metrics, containerPort: 9464}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 10
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policy, mountPath: /etc/topostream, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: policy
          configMap: {name: topostream-policy}
        - name: scratch
          emptyDir: {}
