# docs/install.md explains these.

image:
  repository: "" # Required. No image is published, so build the Dockerfile and push it to a registry of yours.
  tag: "" # By default, the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: [] # Names of Secrets

# One replica schedules. The others stand by, or with Kafka they share the pools.
replicas: 1

# The policy file; see docs/policy.md. A change restarts nothing.
policy:
  schedulerNames: [topostream]

# Names the topics and the Leases. By default it is the name of the chart's objects.
prefix: ""

# Where each replica keeps its topics. With Kafka it is not used.
storage:
  size: 2Gi # In Mi or Gi. History is trimmed to half of it.
  persistent: false # If true, each replica has a PersistentVolumeClaim, and its history outlives its pod.
  className: "" # By default, the cluster's default class. It must give a local or block disk, and not NFS.

# Each key that ends in Secret is the name of a Secret in the release's namespace.
kafka:
  brokers: [] # HOST:PORT of each. With none, no broker is needed.
  replication: 0 # Of new topics. 0 means 3, or all the brokers if there are fewer.
  partitions: 0 # Of new topics. 0 means 1, or 8 with policy.poolLabel.
  tls:
    enabled: false
    caSecret: "" # With the key ca.crt. By default the system's CAs are trusted.
    clientSecret: "" # With the keys tls.crt and tls.key
  sasl:
    mechanism: "" # PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER
    username: "" # With OAUTHBEARER, the client id
    passwordSecret: "" # With OAUTHBEARER, it holds the client secret.
    passwordKey: password
    oauth: # Give one of tokenUrl, tokenSecret and audience.
      tokenUrl: ""
      scope: ""
      caSecret: "" # With the key ca.crt, if the issuer's CA is not one of the system's
      tokenSecret: "" # With the key token, which something else keeps fresh
      audience: "" # Sends a token of our service account, made out to this audience.
      extensions: {} # SASL extensions, by name

# The page has no authentication. Unless it is exposed, only `kubectl port-forward` reaches it.
page:
  expose: false
  hosts: [] # The names by which it is reached, besides the Service's

# Creates the CRDs that no other scheduler has defined. None is ever changed or deleted.
crds: true

# The optional rights
rbac:
  resourceClaims: true # Write ResourceClaims, to bind the pods that have them.
  tainter: true # Taint a node while room is cleared on it, to keep other schedulers off.
  enqueuer: true # Admit Volcano's PodGroups.
  quotaStatus: true # Write each ElasticQuota's status.used.

priorityClassName: "" # By default the chart makes a class that no user's pod can preempt, and that preempts none.
flowSchema: true
disruptionBudget: true

monitoring:
  serviceMonitor: false # Needs the Prometheus Operator.
  alerts: false # A PrometheusRule. Needs the Prometheus Operator.
  labels: {} # By which your Prometheus selects those two
  dashboard: false # A ConfigMap, for Grafana's sidecar
  dashboardLabels: {grafana_dashboard: "1"}

resources:
  requests: {cpu: "1", memory: 1Gi}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
nodeSelector: {}
tolerations: []
affinity: {} # By default the replicas prefer different nodes.
podAnnotations: {}
env: {} # NAME: value. It overrides what the chart sets.
envFrom: []
