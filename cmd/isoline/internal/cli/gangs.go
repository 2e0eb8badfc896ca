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
	"k8s.io/apimachinery/pkg/util/duration"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/gangs"
)

func gangSettings(flags *pflag.FlagSet) setting {
	patience := flags.Duration("gang-patience", gangs.DefaultPatience, "how long a gang lets later ones pass before nodes are reserved for it")
	strandedAfter := flags.Duration("gang-stranded-after", gangs.DefaultStrandedAfter, "how long the scheduler may refuse a pinned pod before it counts as stranded")
	stageTimeout := flags.Duration("gang-stage-timeout", gangs.DefaultStageTimeout, "how long capacity is held for a gang's pods that its controller has yet to create")
	deleteStranded := flags.Bool("gang-delete-stranded", false, "delete stranded pods for their owners to recreate")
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
			StageTimeout: durationpb.New(*stageTimeout),
		}
		return nil
	}
}

func gangsCommand() *cobra.Command {
	var c client
	req := &pb.ListGangsRequest{}
	cmd := &cobra.Command{
		Use:     "gangs [NAME]",
		Short:   "List the gangs that Isoline places, and why each waits",
		Long:    "List gangs and reservations, waiting gangs first and in their turn. With a name, show each pod.",
		Example: "  isoline gangs\n  isoline gangs train -n ml",
		Args:    cobra.MaximumNArgs(1),
	}
	cmd.Flags().StringVarP(&req.Namespace, "namespace", "n", "", "only this namespace")
	return c.query(cmd, func(ctx context.Context, conn *grpc.ClientConn, args []string) error {
		if req.Cluster = c.cluster; len(args) > 0 {
			req.Name = args[0]
		}
		var all *pb.ListGangsResponse
		for more := true; more; more = req.PageToken != "" {
			reply, err := pb.NewGangServiceClient(conn).ListGangs(ctx, req)
			if err != nil {
				return err
			}
			if req.PageToken, reply.NextPageToken = reply.NextPageToken, ""; all == nil {
				all = reply
			} else {
				all.Gangs = append(all.Gangs, reply.Gangs...)
			}
		}
		if req.Name != "" && len(all.Gangs)+len(all.Reservations) == 0 {
			return fmt.Errorf("there is no gang or reservation %q; `isoline gangs` lists them", req.Name)
		}
		return c.print(cmd, all, func(p *page) { printGangs(p, all) })
	})
}

func printGangs(p *page, reply *pb.ListGangsResponse) {
	if len(reply.Bases) == 0 {
		p.line(noClusters)
	}
	for i, basis := range reply.Bases {
		p.heading(i, basis)
		p.row()
		own := slices.DeleteFunc(slices.Clone(reply.Gangs), func(g *pb.Gang) bool { return g.Cluster != basis.Cluster })
		slices.SortStableFunc(own, func(a, b *pb.Gang) int {
			return cmp.Compare(a.Position-1, b.Position-1) // 0, for no position, wraps round to the end
		})
		printGangTable(p, own)
		for _, g := range own {
			printGangDetail(p, g)
		}
		printReservations(p, slices.DeleteFunc(slices.Clone(reply.Reservations), func(r *pb.Reservation) bool { return r.Cluster != basis.Cluster }))
	}
}

func printGangTable(p *page, all []*pb.Gang) {
	if len(all) == 0 {
		p.line("No gangs.")
		return
	}
	p.row("NAMESPACE", "GANG", "STATE", "PRIORITY", "BOUND", "DOMAIN", "AGE", "WHY")
	for _, g := range all {
		state, why := strings.ToLower(strings.TrimPrefix(g.State.String(), "GANG_STATE_")), g.Message
		if g.State == pb.GangState_GANG_STATE_PLACED {
			why = ""
		}
		p.row(g.Namespace, strings.ToLower(g.Kind)+"/"+g.Name, state, count(g.Priority), fmt.Sprintf("%d/%d", g.Bound, g.Size),
			orDash(cmp.Or(g.Domain.GetPath(), g.Domain.GetValue())), age(g.CreateTime), why)
	}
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
		p.row(pod.Name, orDash(pod.Role), count(pod.GetRank()), orDash(pod.Node), state)
	}
}

func printReservations(p *page, all []*pb.Reservation) {
	if len(all) == 0 {
		return
	}
	p.row()
	p.row("NAMESPACE", "RESERVATION", "HOLDER", "PODS", "EXPIRES IN")
	for _, r := range all {
		p.row(r.Namespace, r.Name, r.Holder, count(r.Size), duration.HumanDuration(max(time.Until(r.ExpireTime.AsTime()), 0)))
	}
	for _, r := range all {
		if len(r.Pods) > 0 {
			p.row()
			p.row("ROLE", "RANK", "NODE")
		}
		for _, pod := range r.Pods {
			p.row(pod.Role, count(pod.GetRank()), pod.Node)
		}
	}
}
