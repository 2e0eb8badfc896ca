package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/isoline-project/isoline/cmd/isoline/internal/listing"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/gangs"
)

func gangSettings(flags *pflag.FlagSet) setting {
	patience := flags.Duration("gang-patience", gangs.DefaultPatience, "how long a waiting gang lets later ones overtake it, before nodes are reserved for it")
	strandedAfter := flags.Duration("gang-stranded-after", gangs.DefaultStrandedAfter, "how long kube-scheduler may refuse the node that Isoline chose for a pod, before the pod counts as stranded")
	stageTimeout := flags.Duration("gang-stage-timeout", gangs.DefaultStageTimeout, "how long capacity is held for a gang's pods that its controller has yet to create")
	deleteStranded := flags.Bool("gang-delete-stranded", false, "delete stranded pods, so that their controllers create them again")
	shortFirst := flags.Bool("gang-short-first", false, "within one priority, let gangs with short time limits go ahead of older ones with long limits")
	return func(s *pb.Settings) error {
		if *patience < 0 {
			return errors.New("--gang-patience: it cannot be negative")
		}
		if *strandedAfter < time.Second {
			return errors.New("--gang-stranded-after: choose at least 1s")
		}
		if *stageTimeout < time.Second || *stageTimeout > gangs.MaxStageTimeout {
			return errors.New("--gang-stage-timeout: choose from 1s to 24h")
		}
		s.Gangs = &pb.GangSettings{
			Patience: durationpb.New(*patience), StrandedAfter: durationpb.New(*strandedAfter), DeleteStranded: *deleteStranded,
			StageTimeout: durationpb.New(*stageTimeout), ShortFirst: *shortFirst,
		}
		return nil
	}
}

func gangsCommand() *cobra.Command {
	c := client{needs: func() []listing.Need { return placementNeeds(nil, false) }}
	cmd := &cobra.Command{
		Use:        "gangs [NAME]",
		Aliases:    []string{"gang"},
		SuggestFor: []string{"get", "queue"},
		Short:      "List the gangs that Isoline places, and why each waits",
		Example:    examples("isoline gangs", "isoline gangs -n ml -w", "isoline gangs job/train -n ml    # with each pod, and the racks that come nearest"),
		Long: `A gang is pods that are placed all together or not at all, such as those of a Job. Isoline places the pods that
have its scheduling gate. Waiting gangs are listed first, in the order of the queue, and reservations last.`,
		Args: arguments(0, 1),
	}
	var namespaces namespaceFlags
	namespaces.bind(cmd)
	selector := bindSelector(cmd, "the gangs with a pod that matches")
	return c.timed(cmd, c.list(cmd, func(ctx context.Context, conn *grpc.ClientConn, args []string) (a answer, err error) {
		req := &pb.ListGangsRequest{Cluster: c.cluster, Namespace: namespaces.chosen(), Selector: *selector, At: c.at.Timestamp}
		ref := workloadArgument(args)
		reply, err := listGangs(ctx, conn, req, ref)
		found := func() bool { return len(reply.Gangs)+len(reply.Reservations) > 0 }
		if err == nil && !found() && len(ref.qualifiers) > 0 { // pods may give their gang a name with a slash
			reply, err = listGangs(ctx, conn, req, workloadRef{name: args[0]})
		}
		if err == nil && !found() && len(args) > 0 {
			a.notFound = fmt.Errorf("there is no gang or reservation %q; `isoline gangs` lists them", args[0])
		}
		a.reply, a.render = reply, func(p *page) { printGangs(p, reply) }
		return a, err
	}))
}

func listGangs(ctx context.Context, conn *grpc.ClientConn, req *pb.ListGangsRequest, ref workloadRef) (*pb.ListGangsResponse, error) {
	reply, err := allPages(func(token string) (*pb.ListGangsResponse, error) {
		req.Name, req.PageToken = ref.name, token
		return pb.NewGangServiceClient(conn).ListGangs(ctx, req)
	}, nil)
	if err != nil {
		return nil, err
	}
	reply.Bases = distinctBases(reply.Bases)
	reply.Gangs = slices.DeleteFunc(reply.Gangs, func(g *pb.Gang) bool { return !ref.matches(g.Kind, g.Namespace, g.Name) })
	reply.Reservations = slices.DeleteFunc(reply.Reservations, func(r *pb.Reservation) bool { return !ref.matches("reservation", r.Namespace, r.Name) })
	return reply, nil
}

func printGangs(p *page, reply *pb.ListGangsResponse) {
	p.eachCluster(reply.Bases, func(cluster string) {
		p.row()
		own := inCluster(reply.Gangs, cluster)
		slices.SortStableFunc(own, func(a, b *pb.Gang) int {
			return cmp.Compare(a.Position-1, b.Position-1) // 0, for no position, wraps round to the end
		})
		printGangTable(p, own)
		for _, g := range own {
			printGangDetail(p, g)
		}
		printReservations(p, inCluster(reply.Reservations, cluster), p.detail)
	})
}

func printGangTable(p *page, all []*pb.Gang) {
	if len(all) == 0 {
		p.line("No gangs.")
		return
	}
	p.row(slices.Concat([]string{"NAMESPACE", "GANG", "STATE", "PRIORITY", "BOUND", "DOMAIN", "AGE"}, p.ifWide("GATED", "STRANDED", "NODES"), []string{"WHY"})...)
	for _, g := range all {
		why := g.Message
		if g.State == pb.GangState_GANG_STATE_PLACED {
			why = ""
		} else if g.EstimatedStartTime != nil {
			why = "should start " + p.estimate(g.EstimatedStartTime) + ": " + why
		}
		cells := []string{
			g.Namespace, strings.ToLower(g.Kind) + "/" + g.Name, enumWord(g.State, "GANG_STATE_"), count(g.Priority), fmt.Sprintf("%d/%d", g.Bound, g.Size),
			orDash(cmp.Or(g.Domain.GetPath(), g.Domain.GetValue())), p.age(g.CreateTime),
		}
		p.item(workloadName(g.Kind, g.Namespace, g.Name), slices.Concat(cells, p.ifWide(count(g.Gated), count(g.Stranded), orDash(some(g.Nodes))), []string{why})...)
	}
}

// estimate gives a time that a gang should start by, as "by TIME (in 2h)".
func (p *page) estimate(t *timestamppb.Timestamp) string {
	return fmt.Sprintf("by %s (in %s)", t.AsTime().Local().Format(time.RFC3339), p.until(t))
}

// printGangDetail prints nothing unless the gang was asked for by name.
func printGangDetail(p *page, g *pb.Gang) {
	if len(g.Pods) == 0 {
		return
	}
	if len(g.Shortfalls) > 0 {
		p.row()
		p.line("Nearest domains:")
	}
	for _, s := range g.Shortfalls {
		p.line("  %s", s.Message)
	}
	p.row()
	p.row("POD", "ROLE", "RANK", "NODE", "STATE")
	for _, pod := range g.Pods {
		state := "released"
		switch {
		case pod.Bound:
			state = "bound"
		case pod.Stranded:
			state = "stranded"
		case pod.Gated:
			state = "gated"
		}
		p.detail(workloadName("pod", g.Namespace, pod.Name), pod.Name, orDash(pod.Role), count(pod.GetRank()), orDash(pod.Node), state)
	}
}
