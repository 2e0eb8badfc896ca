package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func podGroupSettings(flags *pflag.FlagSet) setting {
	groups := &pb.PodGroupSettings{}
	optIns := map[string]*bool{"owner-queue": &groups.OwnerQueue, "owner-topology": &groups.OwnerTopology, "pod-min-member": &groups.PodMinMember}
	choices := strings.Join(slices.Sorted(maps.Keys(optIns)), ", ")

	schedulers := flags.StringSlice("podgroup-scheduler-name", []string{"volcano"}, "`NAMES` of the schedulers whose pods get PodGroups")
	inherit := flags.Bool("podgroup-inherit-owner-annotations", true, "take a PodGroup's minMember and annotations from the pod's owners")
	flags.BoolVar(&groups.CreateOnly, "podgroup-create-only", false, "never update or delete a PodGroup")
	chosen := flags.StringSlice("podgroup-opt-in", nil, "also read annotations that Volcano ignores: a `LIST` of "+choices)

	return func(s *pb.Settings) error {
		groups.SchedulerNames = mapped(*schedulers, strings.TrimSpace)
		if len(groups.SchedulerNames) == 0 || slices.Contains(groups.SchedulerNames, "") {
			return errors.New("--podgroup-scheduler-name: a name is empty")
		}
		for _, name := range mapped(*chosen, strings.TrimSpace) {
			if optIns[name] == nil {
				return fmt.Errorf("--podgroup-opt-in: unknown opt-in %q: choose from %s", name, choices)
			}
			*optIns[name] = true
		}
		if groups.IgnoreOwnerAnnotations = !*inherit; !*inherit && (groups.OwnerQueue || groups.OwnerTopology) {
			return errors.New("--podgroup-opt-in: owner-queue and owner-topology need --podgroup-inherit-owner-annotations")
		}
		s.PodGroups = groups
		return nil
	}
}
