# The controllers from which Isoline can learn the size of a pod's gang, as GROUP/KIND.
- batch/Job
- apps/ReplicaSet
- apps/StatefulSet
- batch.volcano.sh/Job
- kubeflow.org/PyTorchJob
- kubeflow.org/MPIJob
- ray.io/RayCluster
- grove.io/PodClique
