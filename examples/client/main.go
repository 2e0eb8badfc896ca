// Command client shows how to call Isoline from Go. It lists the free GPUs of each
// domain and, given a manifest, asks where that workload would go.
//
//	go run ./examples/client -f deploy/examples/job.yaml -ago 2h
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/timestamppb"

	isolinev1 "github.com/isoline-project/isoline/proto/isoline/v1"
)

func main() {
	server := flag.String("server", "127.0.0.1:7600", "address of the topology service")
	file := flag.String("f", "", "a manifest to place")
	ago := flag.Duration("ago", 0, "ask about the past")
	flag.Parse()

	var at *timestamppb.Timestamp // nil means now
	if *ago > 0 {
		at = timestamppb.New(time.Now().Add(-*ago))
	}
	if err := run(*server, *file, at); err != nil {
		log.Fatal(err)
	}
}

func run(server, file string, at *timestamppb.Timestamp) error {
	// A service beyond loopback needs credentials.NewTLS here; see docs/security.md.
	conn, err := grpc.NewClient(server, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	trees, err := isolinev1.NewTopologyServiceClient(conn).GetTree(ctx, &isolinev1.GetTreeRequest{At: at})
	if err != nil {
		return err
	}
	for _, tree := range trees.GetClusters() {
		basis := tree.GetBasis()
		if basis.GetStale() {
			fmt.Printf("%s is stale: %s\n", basis.GetCluster(), basis.GetStaleReason())
		}
		for _, domain := range tree.GetDomains() {
			usage := domain.GetUsage()
			fmt.Printf("%s/%s: %d of %d GPUs free\n", basis.GetCluster(), domain.GetValue(), usage.GetFreeGpus(), usage.GetGpus())
		}
	}
	if file == "" {
		return nil
	}

	manifest, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	answer, err := isolinev1.NewPlacementServiceClient(conn).Place(ctx, &isolinev1.PlaceRequest{Manifest: string(manifest), At: at})
	if err != nil {
		return err
	}
	// "Nowhere" is an answer, not an error.
	if !answer.GetPlaced() {
		for _, cluster := range answer.GetClusters() {
			fmt.Printf("no capacity in %s: %s\n", cluster.GetBasis().GetCluster(), cluster.GetSummary())
		}
	}
	for _, pod := range answer.GetPods() {
		fmt.Printf("%s goes to %s/%s\n", pod.GetName(), answer.GetCluster(), pod.GetNode())
	}
	return nil
}
