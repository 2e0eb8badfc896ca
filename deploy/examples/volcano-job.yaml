# Eight pods within tier 2, in two partitions that each stay within tier 1.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: finetune
spec:
  minAvailable: 8
  networkTopology: {mode: hard, highestTierAllowed: 2}
  tasks:
    - name: worker
      replicas: 8
      partitionPolicy:
        totalPartitions: 2
        partitionSize: 4
        networkTopology: {mode: hard, highestTierAllowed: 1}
      template:
        spec:
          containers:
            - name: trainer
              image: registry.example/trainer:1.0
              resources:
                limits:
                  nvidia.com/gpu: 8
