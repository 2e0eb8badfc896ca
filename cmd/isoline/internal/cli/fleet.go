package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/util/validation"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/fleet"
)

func fleetSettings(flags *pflag.FlagSet) setting {
	settings := &pb.FleetSettings{}
	flags.StringVar(&settings.SchedulerName, "karmada-scheduler-name", fleet.DefaultSchedulerName, "schedule the Karmada bindings that have this scheduler `NAME`")
	flags.BoolVar(&settings.KeepUnmatched, "karmada-keep-unmatched", false, "leave divided replicas in a cluster that stops matching their placement, as karmada-scheduler does")
	flags.BoolVar(&settings.PropagateEmpty, "karmada-propagate-empty", false, "list selected clusters in a binding even if they get no replicas")
	timeout := flags.Duration("karmada-allotment-timeout", fleet.DefaultAllotmentTimeout, "how long capacity is reserved for a binding's pods to appear")
	return func(s *pb.Settings) error {
		// The name is also the reporting controller of Events.
		if faults := validation.IsQualifiedName(settings.SchedulerName); len(faults) > 0 {
			return fmt.Errorf("--karmada-scheduler-name: %s", faults[0])
		}
		if *timeout < 10*time.Second {
			return errors.New("--karmada-allotment-timeout: choose at least 10s")
		}
		settings.AllotmentTimeout = durationpb.New(*timeout)
		s.Fleet = settings
		return nil
	}
}
