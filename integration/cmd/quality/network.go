package main

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/kinds"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/simulation"
	"github.com/isoline-project/isoline/services/topology/simulation/trace"
	"github.com/isoline-project/isoline/services/topology/view"
)

const (
	blockLevel, rackLevel = "block", "rack"
	day                   = 24 * 3600

	// The published faults are of this many servers over this many days.
	faultServers, faultDays = 400, 348
)

// network is the hosts that the jobs run on, with a history of faults to draw from.
type network struct {
	description string
	hosts       []host
	faults      []serverFault
}

type host struct{ name, block, rack string }

// serverFault is a fault of one of faultServers, with its times in days.
type serverFault struct {
	server     int
	start, end float64
}

// generatedNetwork has the size of the published one, with racks of 5 to 8 hosts, and as many faults.
func generatedNetwork() *network {
	n, random := &network{description: "a generated network, with generated faults"}, rand.New(rand.NewPCG(1, 1))
	for block, hosts := range []int{362, 306, 179} {
		for rack := 0; hosts > 0; rack++ {
			for range min(hosts, 5+random.IntN(6), 8) {
				n.hosts, hosts = append(n.hosts, host{fmt.Sprint("node-", len(n.hosts)), fmt.Sprint("b", block), fmt.Sprint("r", rack)}), hosts-1
			}
		}
	}
	for range 584 {
		start := random.Float64() * faultDays
		n.faults = append(n.faults, serverFault{random.IntN(faultServers), start, start + random.ExpFloat64()})
	}
	return n
}

func publishedNetwork(folder string) (*network, error) {
	n := &network{description: "the Lingjun network, with StepFun's faults"}
	return n, errors.Join(n.readHosts(filepath.Join(folder, "lingjun-topology.csv")), n.readFaults(filepath.Join(folder, "stepfun-faults.json")))
}

func (n *network) readHosts(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	rows, err := csv.NewReader(file).ReadAll()
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if len(rows) == 0 || !slices.Equal(rows[0], []string{"ip", "DSW", "PSW", "ASW"}) {
		return fmt.Errorf("%s: the columns are not ip, DSW, PSW and ASW", path)
	}
	for i, row := range rows[1:] {
		n.hosts = append(n.hosts, host{fmt.Sprint("node-", i), row[2], row[3]})
	}
	return nil
}

func (n *network) readFaults(path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var events []struct {
		Server string  `json:"node_id"`
		Day    float64 `json:"event_time"`
		Type   string  `json:"event_type"`
	}
	if err := json.Unmarshal(data, &events); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	// The file names only the servers that failed, so those are spread at random among all.
	numbers, numberOf, open := rand.New(rand.NewPCG(1, 1)).Perm(faultServers), map[string]int{}, map[string][]int{}
	for _, e := range events {
		if _, known := numberOf[e.Server]; !known {
			numberOf[e.Server] = numbers[len(numberOf)%faultServers]
		}
		if e.Type == "fault_start" {
			open[e.Server] = append(open[e.Server], len(n.faults))
			n.faults = append(n.faults, serverFault{numberOf[e.Server], e.Day, faultDays})
		} else if len(open[e.Server]) > 0 {
			n.faults[open[e.Server][0]].end, open[e.Server] = e.Day, open[e.Server][1:]
		}
	}
	return nil
}

// faultsOf gives each faultServers of the hosts, chosen at random, the faults of another stretch of the history.
// Those that were under way at its start count too.
func (n *network) faultsOf(seed uint64, span time.Duration) (faults []trace.Fault) {
	random, days := rand.New(rand.NewPCG(seed, 1)), span.Hours()/24
	for hosts := range slices.Chunk(random.Perm(len(n.hosts)), faultServers) {
		from := random.Float64() * (faultDays - days)
		for _, f := range n.faults {
			if start, end := max(f.start-from, 0), min(f.end-from, days); f.server < len(hosts) && start < end {
				faults = append(faults, trace.Fault{Node: n.hosts[hosts[f.server]].name, StartSeconds: math.Round(start * day), DurationSeconds: math.Round((end - start) * day)})
			}
		}
	}
	return faults
}

// cluster gives each host 8 GPUs and 128 CPUs, as in Kalos.
func (n *network) cluster() (*simulation.Cluster, error) {
	facts := []*pb.Fact{{Key: fact.SettingsKey.Proto(), Body: &pb.Fact_Settings{Settings: &pb.Settings{Levels: []string{blockLevel, rackLevel}}}}}
	for _, h := range n.hosts {
		facts = append(facts, kinds.ByID(pb.Kind_KIND_NODE).Normalize(&corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: h.name, Labels: map[string]string{corev1.LabelHostname: h.name, blockLevel: h.block, rackLevel: h.rack}},
			Status: corev1.NodeStatus{
				Allocatable: corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("8"), "cpu": resource.MustParse("128"), "pods": resource.MustParse("110")},
				Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			},
		}))
	}
	return simulation.NewCluster(view.Of("quality", facts, time.Now()), simulation.ClusterOptions{})
}
