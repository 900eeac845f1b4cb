"""The labels of Kubeflow's training-operator and mpi-operator. Their gangs are other projects' PodGroups."""

from streams.model.ecosystem.declaration import PodFields
from streams.model.gang import GangSpec, Startup

JOB_NAME = "training.kubeflow.org/job-name"
ROLE = "training.kubeflow.org/job-role"
REPLICA_TYPE = "training.kubeflow.org/replica-type"
REPLICA_INDEX = "training.kubeflow.org/replica-index"
WORKER = "worker"  # As a role, only mpi-operator sets it.


def startup_spec(pod: PodFields) -> GangSpec:
    return GangSpec.of(startup=Startup.LAUNCHER_LAST) if pod.labels.get(ROLE) == WORKER else GangSpec()
