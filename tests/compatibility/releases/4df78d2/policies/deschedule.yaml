# Proposes moves and evicts nothing. Set dryRun to false once you agree with them.
descheduler:
  strategies: [defragment, realign, device-failed]
  dryRun: true
