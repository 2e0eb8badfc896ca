package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/user"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func bindHolder(cmd *cobra.Command) (holder func() (string, error)) {
	name := cmd.Flags().String("holder", "", "the `NAME` of who the reservation is for; only they can renew or end it (default: your user name)")
	return func() (string, error) {
		if *name != "" {
			return *name, nil
		}
		current, err := user.Current()
		if err != nil {
			return "", fmt.Errorf("give --holder, since your user name is not known: %w", err)
		}
		return current.Username, nil
	}
}

// reservationArgument reads NAME, NAMESPACE/NAME or either after "reservation/". The namespace is "" if it is not given.
func reservationArgument(text string) (namespace, name string, err error) {
	name = withoutKind("reservation", text)
	if before, after, ok := strings.Cut(name, "/"); ok {
		namespace, name = before, after
	}
	if len(validation.IsDNS1123Label(name)) > 0 {
		return "", "", fmt.Errorf("%q is not a reservation's name: use up to 63 lower-case letters, digits and hyphens", name)
	}
	return namespace, name, nil
}

func reserveCommand() *cobra.Command {
	var c manifestClient
	cmd := &cobra.Command{
		Use:     "reserve NAME -f FILE",
		Short:   "Keep a workload's capacity from other gangs for a while",
		Example: examples("isoline reserve demo -f job.yaml --ttl 2h"),
		Long: `It chooses nodes as "isoline place" does. The workload takes them over if its pods have the annotation
isoline.dev/reservation: NAME. Pods without Isoline's scheduling gate can still land on them.

Run the same command again to renew the reservation. The exit status is 1 if the workload does not fit.`,
		Args: arguments(1, 1),
	}
	ttl := span(time.Hour)
	cmd.Flags().Var(&ttl, "ttl", "how long to keep the capacity, from 1s to 24h")
	holder := bindHolder(cmd)
	c.bindManifest(cmd, "the workload")
	return c.scoped(cmd, func(ctx context.Context, conn *grpc.ClientConn, args []string) (err error) {
		if time.Duration(ttl) < time.Second || time.Duration(ttl) > day {
			return errors.New("--ttl: choose from 1s to 24h")
		}
		req := &pb.ReserveRequest{Cluster: c.cluster, Manifest: c.text(), Ttl: durationpb.New(time.Duration(ttl))}
		if req.Namespace, req.Name, err = reservationArgument(args[0]); err != nil {
			return err
		}
		if !cmd.Flags().Changed("namespace") {
			req.Namespace = cmp.Or(req.Namespace, c.manifest.First.Namespace)
		}
		req.Namespace = cmp.Or(req.Namespace, c.namespace)
		if req.Holder, err = holder(); err != nil {
			return err
		}
		reply, err := pb.NewGangServiceClient(conn).Reserve(ctx, req)
		if err != nil {
			return err
		}
		return c.answer(cmd, reply, 1, reply.Reservation != nil, func(p *page) { printReserved(p, reply) })
	})
}

func printReserved(p *page, reply *pb.ReserveResponse) {
	p.remarks(reply.Placement.NotEvaluated, nil)
	p.heading(0, reply.Placement.Basis)
	if r := reply.Reservation; r != nil {
		p.line("Reserved %s for %s until %s: %s.", reservationName(r), r.Holder, localTime(r.ExpireTime), reply.Placement.Summary)
		printReservedPods(p, r)
	} else {
		printNotPlaced(p, reply.Placement)
	}
	p.remarks(nil, reply.Placement.Warnings)
}

func unreserveCommand() *cobra.Command {
	var c client
	cmd := &cobra.Command{
		Use:     "unreserve NAME",
		Short:   "End a reservation before it expires",
		Example: examples("isoline unreserve demo -n ml", "isoline unreserve reservation/ml/demo --holder alice"),
		Long:    "The exit status is 1 if there is no such reservation.",
		Args:    arguments(1, 1),
	}
	namespace := cmd.Flags().StringP("namespace", "n", corev1.NamespaceDefault, "the reservation's `NAMESPACE`")
	holder := bindHolder(cmd)
	return c.scoped(cmd, func(ctx context.Context, conn *grpc.ClientConn, args []string) (err error) {
		req := &pb.ReleaseRequest{Cluster: c.cluster}
		if req.Namespace, req.Name, err = reservationArgument(args[0]); err != nil {
			return err
		}
		req.Namespace = cmp.Or(req.Namespace, *namespace)
		if req.Holder, err = holder(); err != nil {
			return err
		}
		reply, err := pb.NewGangServiceClient(conn).Release(ctx, req)
		if err != nil {
			return err
		}
		err = c.print(cmd, reply, func(p *page) {
			if reply.GetReleased() {
				p.line("Ended the reservation %s/%s.", req.Namespace, req.Name)
			} else {
				p.line("There is no reservation %s in the namespace %s.", req.Name, req.Namespace)
			}
		})
		if err == nil && !reply.GetReleased() {
			return errNo
		}
		return err
	})
}

func reservationsCommand() *cobra.Command {
	var (
		c          client
		namespaces namespaceFlags
	)
	cmd := &cobra.Command{
		Use:     "reservations [NAME]",
		Aliases: []string{"reservation"},
		Short:   "List the capacity that is reserved, and until when",
		Example: examples("isoline reservations", "isoline reservations demo -n ml    # with the node of each pod"),
		Long:    `The capacity that a plan holds while it is carried out is listed too, with the holder "plan ID".`,
		Args:    arguments(0, 1),
	}
	namespaces.bind(cmd)
	c.bindAt(cmd)
	return c.scoped(cmd, c.list(cmd, func(ctx context.Context, conn *grpc.ClientConn, args []string) (a answer, err error) {
		req := &pb.ListGangsRequest{Cluster: c.cluster, At: c.at.Timestamp, PageSize: 1} // the first page has all the reservations
		if len(args) > 0 {
			if req.Namespace, req.Name, err = reservationArgument(args[0]); err != nil {
				return a, err
			}
		}
		req.Namespace = cmp.Or(req.Namespace, namespaces.chosen())
		reply, err := pb.NewGangServiceClient(conn).ListGangs(ctx, req)
		if err != nil {
			return a, err
		}
		if reply.Gangs, reply.NextPageToken = nil, ""; req.Name != "" && len(reply.Reservations) == 0 {
			a.notFound = fmt.Errorf("there is no reservation %q; `isoline reservations` lists them", args[0])
		}
		a.reply, a.render = reply, func(p *page) {
			p.eachCluster(reply.Bases, func(cluster string) {
				if own := inCluster(reply.Reservations, cluster); len(own) > 0 {
					printReservations(p, own, p.item)
				} else {
					p.line("No reservations.")
				}
			})
		}
		return a, nil
	}))
}

func reservationName(r *pb.Reservation) string {
	return workloadName("reservation", r.Namespace, r.Name)
}

// printReservations adds the row of each through add, which is p.item or p.detail.
func printReservations(p *page, all []*pb.Reservation, add func(name string, cells ...string)) {
	if len(all) == 0 {
		return
	}
	p.row()
	p.row("NAMESPACE", "RESERVATION", "HOLDER", "PODS", "EXPIRES IN")
	for _, r := range all {
		add(reservationName(r), r.Namespace, r.Name, r.Holder, count(r.Size), p.until(r.ExpireTime))
	}
	for _, r := range all {
		printReservedPods(p, r)
	}
}

func printReservedPods(p *page, r *pb.Reservation) {
	if len(r.Pods) > 0 {
		p.row()
		p.row("ROLE", "RANK", "NODE")
	}
	for _, pod := range r.Pods {
		p.row(pod.Role, count(pod.GetRank()), pod.Node)
	}
}
