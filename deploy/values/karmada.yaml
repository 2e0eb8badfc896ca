# Give this after hub.yaml. It adds agents for Karmada's API server, to schedule its bindings.
mode: all
cluster:
  name: karmada
write: [bindings]
watcher:
  kubeconfigSecret: isoline-watcher-kubeconfig
writer:
  kubeconfigSecret: isoline-writer-kubeconfig
