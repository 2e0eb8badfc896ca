package cli

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/proto"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func TestPodGroupFlags(t *testing.T) {
	parse := func(args string) (*pb.PodGroupSettings, error) {
		flags, settings := pflag.NewFlagSet("", pflag.ContinueOnError), &pb.Settings{}
		enter := podGroupSettings(flags)
		if err := flags.Parse(strings.Fields(args)); err != nil {
			t.Fatal(err)
		}
		err := enter(settings)
		return settings.PodGroups, err
	}
	volcano := []string{"volcano"}
	for args, want := range map[string]*pb.PodGroupSettings{
		"": {SchedulerNames: volcano},
		"--podgroup-scheduler-name a --podgroup-scheduler-name b":           {SchedulerNames: []string{"a", "b"}},
		"--podgroup-create-only --podgroup-inherit-owner-annotations=false": {SchedulerNames: volcano, CreateOnly: true, IgnoreOwnerAnnotations: true},
		"--podgroup-opt-in owner-topology,pod-min-member":                   {SchedulerNames: volcano, OwnerTopology: true, PodMinMember: true},
	} {
		if got, err := parse(args); err != nil || !proto.Equal(got, want) {
			t.Errorf("%q gives %v (%v), want %v", args, got, err, want)
		}
	}
	for args, want := range map[string]string{
		"--podgroup-scheduler-name=": "a name is empty",
		"--podgroup-opt-in queue":    "choose from owner-queue, owner-topology, pod-min-member",
		"--podgroup-opt-in owner-queue --podgroup-inherit-owner-annotations=false": "need --podgroup-inherit-owner-annotations",
	} {
		if _, err := parse(args); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q fails with %v, want %q", args, err, want)
		}
	}
}
