package access

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/access"
	"github.com/isoline-project/isoline/internal/test/pgtest"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

func readFile(t *testing.T, path ...string) string {
	data, err := os.ReadFile(filepath.Join(path...))
	harness.Must(t, err)
	return string(data)
}

func bearing(t *testing.T, token string) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*harness.Patience)
	t.Cleanup(cancel)
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
}

func TestSecuredStack(t *testing.T) {
	t.Parallel()
	sb := harness.NewSandbox(t, sandbox.Options{CRDs: []string{"hypernodes"}})
	traces, ca := harness.NewTraces(t), newAuthority(t)
	token, withdrawn := ca.issue("token"), ca.issue("token")
	tokens := writeFile(t, token+"\n"+withdrawn)
	server, watcher, writer := ca.issue("server"), ca.issue("watcher", "east"), ca.issue("writer", "east")
	database, err := url.Parse(pgtest.URL(t))
	harness.Must(t, err)
	password, _ := database.User.Password()
	stack := harness.NewStack(t, sb, harness.StackOptions{
		Cluster: "east", Write: "hypernodes", Env: traces.GRPCEnv, DatabaseURL: database.String(),
		TopologyArgs: []string{"--log-level", "debug", "--tls-dir", server, "--reader-tokens", tokens},
		WatcherArgs:  []string{"--log-level", "debug", "--tls-dir", watcher},
		WriterArgs:   []string{"--log-level", "debug", "--tls-dir", writer},
	})
	reader := access.Files{CA: filepath.Join(server, access.CAFile), Token: writeFile(t, token)}
	racks := 0
	works := func(t *testing.T) {
		t.Helper()
		racks++
		harness.Must(t, sb.CreateNodes(t.Context(), sandbox.Node(fmt.Sprint("node-", racks), "block", fmt.Sprint("rack-", racks))))
		harness.EventuallyEqual(t, racks+1, func() (int, error) {
			list, err := sb.Dynamic.Resource(sandbox.HyperNodes).List(t.Context(), metav1.ListOptions{})
			if err != nil {
				return 0, err
			}
			return len(list.Items), stack.Query("diff", "--tls-ca", reader.CA, "--token-file", reader.Token).Err()
		})
	}
	secrets := []string{token, withdrawn, password, rand.Text()}
	for _, dir := range []string{server, watcher, writer} {
		secrets = append(secrets, strings.Split(readFile(t, dir, access.KeyFile), "\n")[2])
	}
	pod := sandbox.Pod("train", "node-1", 1)
	pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "KEY", Value: secrets[3]}}
	harness.Must(t, sb.CreatePods(t.Context(), pod))
	works(t)

	t.Run("a refusal says what to do", func(t *testing.T) {
		for says, result := range map[string]harness.Result{
			"--tls-dir":                     stack.Query("status"),
			"certificate or a bearer token": stack.Query("status", "--tls-ca", reader.CA),
			"needs the role operator":       stack.Query("cluster", "pause", "east", "--tls-ca", reader.CA, "--token-file", reader.Token),
			`may not act for the cluster "west"`: harness.Run(t, "watcher", "--server", stack.Topology.Address, "--http", "127.0.0.1:0",
				"--kubeconfig", sb.Kubeconfig, "--cluster", "west", "--tls-dir", watcher),
		} {
			if result.ExitCode != 2 || !strings.Contains(result.Stderr, says) {
				t.Errorf("got %v, want status 2 and %q", result.Err(), says)
			}
		}
	})

	t.Run("a client that reads nothing stalls nobody", func(t *testing.T) {
		keys, err := access.Load(reader, slog.Default())
		harness.Must(t, err)
		const window = 64 << 10
		conn, err := grpc.NewClient("passthrough:///"+stack.Topology.Address, grpc.WithStaticStreamWindowSize(window),
			grpc.WithTransportCredentials(credentials.NewTLS(keys.ClientConfig(""))))
		harness.Must(t, err)
		defer conn.Close()
		stream, err := pb.NewTopologyServiceClient(conn).Watch(bearing(t, token), &pb.WatchRequest{})
		harness.Must(t, err)
		_, err = stream.Header()
		harness.Must(t, err)

		const labels = 4000 // of 126 bytes each, to fill the window many times
		node, err := sb.Client.CoreV1().Nodes().Get(t.Context(), "node-1", metav1.GetOptions{})
		harness.Must(t, err)
		for i := range labels {
			node.Labels[fmt.Sprintf("%063d", i)] = fmt.Sprintf("%063d", i)
		}
		_, err = sb.Client.CoreV1().Nodes().Update(t.Context(), node, metav1.UpdateOptions{})
		harness.Must(t, err)
		works(t)

		for bytes, caughtUp := 0, false; !caughtUp; { // and it has lost nothing
			message, err := stream.Recv()
			harness.Must(t, err)
			bytes += proto.Size(message)
			caughtUp = slices.ContainsFunc(message.Changes, func(c *pb.Change) bool { return c.Key.Name == "node-2" })
			if caughtUp && bytes < 4*window {
				t.Errorf("%d bytes are too few to have blocked the stream", bytes)
			}
		}
	})

	t.Run("a withdrawn token loses its stream", func(t *testing.T) {
		stream, err := pb.NewTopologyServiceClient(dial(t, stack.Topology, access.Files{CA: reader.CA})).Watch(bearing(t, withdrawn), &pb.WatchRequest{})
		harness.Must(t, err)
		if header, _ := stream.Header(); header == nil {
			t.Fatal("the token was not admitted")
		}
		harness.Must(t, os.Rename(writeFile(t, token), tokens))
		for err == nil {
			_, err = stream.Recv()
		}
		if status.Code(err) != codes.Unauthenticated {
			t.Errorf("the stream ended with %v", err)
		}
	})

	t.Run("a new authority needs no restart", func(t *testing.T) {
		old := access.Files{Dir: ca.issue("operator", "alice"), CA: reader.CA}
		harness.Must(t, os.RemoveAll(filepath.Join(ca.dir, "ca")))
		for _, args := range []string{"ca", "server --days 7", "watcher east", "writer east"} {
			ca.issue(strings.Fields(args)...)
		}
		harness.Eventually(t, func() error {
			if result := stack.Query("status", "--tls-dir", old.Dir, "--tls-ca", old.CA); !strings.Contains(result.Stderr, "the client certificate is refused") {
				return fmt.Errorf("the old authority's operator got %+v", result)
			}
			for _, agent := range []*harness.Process{stack.Watcher, stack.Writer} {
				if strings.Count(agent.Log(), "session opened") < 2 {
					return fmt.Errorf("%s has no new session", agent)
				}
			}
			return nil
		})
		works(t)
		cert, err := access.Load(access.Files{Dir: server}, slog.Default())
		harness.Must(t, err)
		if got := stack.Topology.Metrics().Sum("isoline_certificate_expiry_timestamp_seconds"); got != float64(cert.Certificate().NotAfter.Unix()) {
			t.Errorf("the expiry is %f", got)
		}
	})

	t.Run("no secret is in logs, traces or metrics", func(t *testing.T) {
		var all strings.Builder
		for _, p := range []*harness.Process{stack.Writer, stack.Watcher, stack.Topology} {
			metrics, err := p.Get("/metrics")
			harness.Must(t, err)
			p.Stop() // which flushes its spans
			all.WriteString(metrics + p.Log())
		}
		all.WriteString(traces.Raw())
		for _, expected := range []string{"refused a call", "TopologyService/Watch", "db.system"} {
			if !strings.Contains(all.String(), expected) {
				t.Errorf("the output lacks %q, so it is not all there", expected)
			}
		}
		for _, secret := range secrets {
			if strings.Contains(all.String(), secret) {
				t.Errorf("the output holds %q", secret)
			}
		}
	})

	t.Run("up admits its own agents and no other caller", func(t *testing.T) {
		up := harness.Start(t, harness.Command{Args: []string{"up", "--kubeconfig", sb.Kubeconfig, "--database-url", pgtest.URL(t), "--tls-dir", server}})
		up.WaitReady()
		harness.Must(t, up.Query("tree", "--tls-dir", ca.issue("reader", "bob")).Err())
		if result := up.Query("tree", "--tls-ca", reader.CA); result.ExitCode != 2 {
			t.Errorf("without a credential: %+v", result)
		}
	})
}

func TestABadDatabaseURLKeepsItsPassword(t *testing.T) {
	t.Parallel()
	good, err := url.Parse(pgtest.URL(t))
	harness.Must(t, err)
	const secret = "hunter2"
	for _, malformed := range []string{
		"postgres://me:" + secret + "%zz@" + good.Host + "/db",
		"postgres://localhost:" + good.Port() + "/" + secret + "@" + good.Host + "/db", // the password is PORT/secret
		"postgres://localhost:" + good.Port() + "?" + secret + "@" + good.Host + "/db",
		"me:" + secret + "@" + good.Host + "/db",
		"host=127.0.0.1 port=x password='" + secret,
	} {
		result := harness.Run(t, "topology", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--database-url", malformed)
		if result.ExitCode != 2 || !strings.Contains(result.Stderr, "malformed") || strings.Contains(result.Stderr, secret) {
			t.Errorf("%s: %v", malformed, result.Err())
		}
	}

	good.User = url.UserPassword(good.User.Username(), secret)
	traces := harness.NewTraces(t)
	service := harness.Start(t, harness.Command{Args: []string{"topology", "--log-level", "debug"}, Env: append(traces.GRPCEnv, "ISOLINE_DATABASE_URL="+good.String())})
	service.WaitLog("password authentication failed")
	_, unready := service.Get("/readyz")
	answer := service.Query("status").Err()
	service.Stop()
	if all := fmt.Sprint(unready, answer, service.Log(), traces.Raw()); strings.Contains(all, secret) {
		t.Errorf("a wrong password is shown: %s", all)
	}
}
