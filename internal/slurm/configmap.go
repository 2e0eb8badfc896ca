package slurm

import (
	"errors"

	corev1 "k8s.io/api/core/v1"
)

const configMapKey = "topology.conf"

// FromConfigMap returns the topology.conf that a ConfigMap holds.
func FromConfigMap(configMap *corev1.ConfigMap) ([]byte, error) {
	if text, ok := configMap.Data[configMapKey]; ok {
		return []byte(text), nil
	}
	if data, ok := configMap.BinaryData[configMapKey]; ok { // where kubectl puts a file that is not UTF-8
		return data, nil
	}
	return nil, errors.New("it has no data key " + configMapKey)
}
