# Every key with its default. docs/policy.md explains them.
schedulerNames: [topostream]
poolLabel: null
packing: fragmentation
holdAfter: 10m
preemption: true
descheduler:
  strategies: []
  dryRun: true
  interval: 1m
  namespaces: {include: [], exclude: []}
  labelSelector: {}
  minRuntime: 10m
  maxEvictionsPerRound: 10
