package slurm

import (
	"errors"

	corev1 "k8s.io/api/core/v1"
)

// FromConfigMap returns the topology.conf that a ConfigMap holds, or else its topology.yaml.
func FromConfigMap(configMap *corev1.ConfigMap) ([]byte, error) {
	for _, key := range []string{"topology.conf", "topology.yaml"} {
		if text, ok := configMap.Data[key]; ok {
			return []byte(text), nil
		}
		if data, ok := configMap.BinaryData[key]; ok { // where kubectl puts a file that is not UTF-8
			return data, nil
		}
	}
	return nil, errors.New("it has no data key topology.conf or topology.yaml")
}
