# Every key with its default. docs/policy.md and docs/descheduling.md explain them.
schedulerNames: [topostream]
poolLabel: null
packing: fragmentation
holdAfter: 10m
holdBudgetPercent: 4
backfill: true
predictRunTimes: true
estimateEvents: true
preemption: true
devicePlugins: []
gangs:
  gather: true
  evictHalfBound: false
  networkLayers: []
teams:
  fairShare: false
  halfLife: 1d
  reclaim: guarantee
  minRuntime: 0s
  preemptOtherTeams: true
  readQuotas: true
  writeStatus: true
  quotas: []
descheduler:
  strategies: []
  dryRun: true
  interval: 1m
  moveTimeout: 5m

  namespaces: {include: [], exclude: []}
  labelSelector: {}
  nodeSelector: {}
  podSelectors: {}

  minRuntime: 10m
  cooldown: 5m
  extendedResources: []
  evictAllBarePods: false
  evictFailedBarePods: false
  evictSystemCriticalPods: false
  priorityThreshold: {value: null}
  evictLocalStoragePods: false
  ignorePvcPods: false
  skipCheckExpectedReplicas: false
  skipEvictionGates: []

  maxEvictionsPerRound: 10
  maxEvictionsPerNode: null
  maxEvictionsPerNamespace: null
  maxMigratingGlobally: null
  maxMigratingPerNode: null
  maxMigratingPerNamespace: null
  maxMigratingPerWorkload: null
  maxUnavailablePerWorkload: null
