package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
)

// clusterLabels is the value of --cluster-labels, by cluster. Those under "" are for all.
type clusterLabels map[string]labels.Set

func (*clusterLabels) Type() string { return "[CLUSTER:]KEY=VALUE,..." }

func (l *clusterLabels) String() string {
	var entries []string
	for cluster, set := range *l {
		for key, value := range set {
			entries = append(entries, strings.TrimPrefix(cluster+":"+key+"="+value, ":"))
		}
	}
	slices.Sort(entries)
	return strings.Join(entries, ",")
}

// Set adds to the labels, so the flag may be repeated.
func (l *clusterLabels) Set(text string) error {
	if *l == nil {
		*l = clusterLabels{}
	}
	for entry := range strings.SplitSeq(text, ",") {
		cluster, label := "", strings.TrimSpace(entry)
		if name, rest, named := strings.Cut(label, ":"); named && !strings.Contains(name, "=") {
			if err := checkClusterName(name); err != nil {
				return err
			}
			cluster, label = name, rest
		}
		if entry != "" && !strings.Contains(label, "=") {
			return fmt.Errorf("%q is not of the form [CLUSTER:]KEY=VALUE", entry)
		}
		set, err := labels.ConvertSelectorToLabelsMap(label)
		if err != nil {
			return err
		}
		(*l)[cluster] = labels.Merge((*l)[cluster], set)
	}
	return nil
}

// of returns a cluster's labels. Its own override those that are for all.
func (l *clusterLabels) of(cluster string) labels.Set { return labels.Merge((*l)[""], (*l)[cluster]) }

// check refuses labels for any cluster but these.
func (l *clusterLabels) check(clusters []string) error {
	for _, name := range slices.Sorted(maps.Keys(*l)) {
		if name != "" && !slices.Contains(clusters, name) {
			return fmt.Errorf("--cluster-labels: there is no cluster %s, only %s", name, strings.Join(clusters, ", "))
		}
	}
	return nil
}
