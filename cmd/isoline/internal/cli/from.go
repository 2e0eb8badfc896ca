package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"

	"github.com/isoline-project/isoline/internal/dump"
	"github.com/isoline-project/isoline/internal/fact"
	"github.com/isoline-project/isoline/internal/rpc"
	"github.com/isoline-project/isoline/internal/telemetry"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/services/topology/query"
	"github.com/isoline-project/isoline/services/topology/view"
)

// serveViews answers from fixed views, through the service's own handlers.
func serveViews(views []*view.View) (conn *grpc.ClientConn, hangUp func(), err error) {
	server := rpc.Transport{}.NewServer(telemetry.Discard(), query.Status)
	query.NewDetached(views).Register(server)
	listener := bufconn.Listen(1 << 20)
	go func() { _ = server.Serve(listener) }() // a failure shows in the call

	conn, err = grpc.NewClient("passthrough:///dump",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(rpc.MaxResponseBytes)))
	if err != nil {
		return nil, nil, err
	}
	return conn, func() {
		_ = conn.Close()
		server.Stop()
	}, nil
}

// readDumps returns the clusters of --from, in order of name.
func (c *client) readDumps(cmd *cobra.Command) ([]*view.View, error) {
	settings, err := c.settings.settings("")
	if err != nil {
		return nil, err
	}
	dumps, fabrics := map[string]*dump.Cluster{}, newSlurmSource(settings.Fabric)
	for _, argument := range c.from {
		name, path, named := strings.Cut(argument, "=")
		if _, err := os.Stat(argument); !named || err == nil || strings.Contains(name, "/") {
			name, path = cmp.Or(c.cluster, defaultCluster), argument
		}
		if err := checkClusterName(name); err != nil {
			return nil, fmt.Errorf("--from %s: %w", argument, err)
		}
		if dumps[name] == nil {
			dumps[name] = &dump.Cluster{Visit: fabrics.visitor(name)}
		}
		skipped, err := c.readPath(cmd, path, dumps[name].Read)
		if err != nil {
			return nil, err
		}
		if len(skipped) > 0 { // kubectl cluster-info dump --output-directory puts the pods in those
			warn(cmd, fmt.Sprintf("Warning: %s has folders that are read only with -R: %s", path, some(skipped)))
		}
	}
	clusters := map[string][]*pb.Fact{}
	for _, name := range slices.Sorted(maps.Keys(dumps)) {
		clusters[name] = dumps[name].Facts()
		for _, warning := range dumps[name].Warnings() {
			warn(cmd, "Warning: "+warning)
		}
	}
	return c.derive(cmd, clusters, settings, fabrics)
}

// derive gives each cluster what its watcher would add to its objects, and returns the views in order of name.
func (c *client) derive(cmd *cobra.Command, clusters map[string][]*pb.Fact, settings *pb.Settings, fabrics *slurmSource) ([]*view.View, error) {
	names := slices.Sorted(maps.Keys(clusters))
	if err := c.settings.labels.check(names); err != nil {
		return nil, err
	}
	for _, name := range names {
		facts, err := fabrics.facts(cmd, name)
		if err != nil {
			return nil, err
		}
		own := proto.CloneOf(settings)
		own.ClusterLabels = c.settings.labels.of(name)
		clusters[name] = append(append(facts, clusters[name]...), &pb.Fact{Key: fact.SettingsKey.Proto(), Body: &pb.Fact_Settings{Settings: own}})
	}
	return view.OfAll(clusters, time.Now()), nil
}
