# `make manifests` writes this file from config/chart.
# Apply rbac.yaml first. Set the image to one that you built and pushed, and the address of your Kafka.
# A drain takes one replica at a time. It is never blocked by a lone replica, or by one that is not ready.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: topostream
  namespace: "topostream"
  labels: {app: topostream, app.kubernetes.io/name: topostream}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: topostream}
---
# A Lease's renewal must not queue behind our lists, or behind other service accounts' requests.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: topostream-leases
  labels: {app: topostream, app.kubernetes.io/name: topostream}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 250 # After Kubernetes' own schemas for leader election, and before service-accounts
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: topostream, namespace: "topostream"}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update]
          namespaces: ["topostream"]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: topostream-policy
  namespace: "topostream"
  labels: {app: topostream, app.kubernetes.io/name: topostream}
data:
  policy.yaml: |
    schedulerNames:
    - topostream
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: topostream
  labels: {app: topostream, app.kubernetes.io/name: topostream}
value: 1000000000 # No class of a user's can be higher.
preemptionPolicy: Never # An install or an upgrade must not end someone's job.
description: For the scheduler itself, so that no pod that it schedules can preempt it.
---
apiVersion: v1
kind: Service
metadata:
  name: topostream
  namespace: "topostream"
  labels: {app: topostream, app.kubernetes.io/name: topostream}
spec:
  selector: {app: topostream}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: topostream
  namespace: "topostream"
  labels: {app: topostream, app.kubernetes.io/name: topostream}
spec:
  replicas: 2
  selector:
    matchLabels: {app: topostream}
  template:
    metadata:
      labels: {app: topostream, app.kubernetes.io/name: topostream}
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: scratch
    spec:
      serviceAccountName: topostream
      priorityClassName: "topostream"
      enableServiceLinks: false # A Service named topostream-kafka would otherwise set our variables.
      securityContext:
        fsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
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
          image: "topostream:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --policy=/etc/topostream/policy.yaml
            - --lease-namespace=topostream
          env:
            - {name: "TOPOSTREAM_KAFKA", value: "kafka:9092"}
            - {name: "TOPOSTREAM_LISTEN", value: "0.0.0.0:9464"}
          envFrom:
            - secretRef:
                name: topostream-kafka
                optional: true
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
            requests:
              cpu: "1"
              memory: 1Gi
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
