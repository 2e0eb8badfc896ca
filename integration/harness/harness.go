// Package harness drives real isoline processes from tests.
//
//	func TestMain(m *testing.M) { harness.Main(m) }
//
//	func TestTree(t *testing.T) {
//		sb := harness.NewSandbox(t, sandbox.Options{CRDs: []string{"hypernodes"}})
//		harness.Must(t, sb.CreateNodes(t.Context(), sandbox.Node("a", "block-1", "rack-1")))
//		stack := harness.NewStack(t, sb, harness.StackOptions{Write: "hypernodes"})
//		fmt.Println(stack.Query("tree").Stdout)
//	}
//
// Everything ends with the test that started it, and fails that test if it cannot do its
// job. A failed test shows the logs of its processes.
package harness

import (
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/isoline-project/isoline/integration/sandbox"
	"github.com/isoline-project/isoline/internal/test/pgtest"
)

// Patience bounds every wait. It is long because it is spent only when a test fails.
const Patience = time.Minute

const pollInterval = 50 * time.Millisecond

// Main runs a package's tests and then removes their Postgres. Call it from TestMain.
func Main(m *testing.M) { pgtest.Main(m) }

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits until check returns nil, or ends the test with its last error.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(Patience); ; time.Sleep(pollInterval) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("still failing after %s: %v", Patience, err)
		}
	}
}

// EventuallyEqual waits until get returns want. Nil and empty collections are equal.
func EventuallyEqual[T any](t testing.TB, want T, get func() (T, error), opts ...cmp.Option) {
	t.Helper()
	Eventually(t, func() error {
		got, err := get()
		if err != nil {
			return err
		}
		if diff := cmp.Diff(want, got, cmp.Options(opts), cmpopts.EquateEmpty()); diff != "" {
			return errors.New("(-want +got)\n" + diff)
		}
		return nil
	})
}

// Consistently ends the test if check fails at any time during d.
func Consistently(t testing.TB, d time.Duration, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(d); time.Now().Before(deadline); time.Sleep(pollInterval) {
		Must(t, check())
	}
	Must(t, check())
}

// NewSandbox starts a control plane.
func NewSandbox(t testing.TB, opts sandbox.Options) *sandbox.Sandbox {
	t.Helper()
	s, err := sandbox.Start(t.Context(), opts)
	Must(t, err)
	t.Cleanup(func() { Must(t, s.Stop()) })
	return s
}

// NewProxy starts a proxy to a loopback address.
func NewProxy(t testing.TB, target string) *sandbox.Proxy {
	t.Helper()
	p, err := sandbox.NewProxy(target)
	Must(t, err)
	t.Cleanup(p.Close)
	return p
}

// Once runs an experiment as a sub-benchmark that reports only its own metrics.
func Once(b *testing.B, name string, experiment func(b *testing.B)) {
	b.Helper()
	b.Run(name, func(b *testing.B) {
		if b.N > 1 {
			b.Fatal("pass -benchtime=1x")
		}
		experiment(b)
		b.ReportMetric(0, "ns/op")
	})
}
