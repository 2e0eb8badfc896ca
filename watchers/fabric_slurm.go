package watchers

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/isoline-project/isoline/internal/slurm"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
)

// settleTime is how long a changed file must stay the same. The first half of a
// topology.conf is often a valid one, with half of the cluster missing.
const settleTime = 250 * time.Millisecond

// followSlurm reads topology.conf at each interval, and parses it when it has changed.
func (w *Watcher) followSlurm(ctx context.Context, out *fabricFeed) {
	settings := w.config.Settings.GetFabric()
	if settings.GetSlurm() == nil {
		out.stop(ctx)
		return
	}
	var last []byte
	for parsed := false; ctx.Err() == nil; sleep(ctx, settings.SlurmInterval.AsDuration()) {
		text, err := w.readSlurm(ctx, settings)
		if err == nil && parsed && bytes.Equal(text, last) {
			continue
		}
		if err == nil && settings.GetSlurmFile() != "" {
			sleep(ctx, settleTime)
			if again, _ := w.readSlurm(ctx, settings); !bytes.Equal(text, again) {
				continue
			}
		}
		var tree *pb.Fabric
		if last, parsed = text, err == nil; parsed {
			tree, err = slurm.Parse(bytes.NewReader(text))
		}
		if err != nil {
			err = fmt.Errorf("%s: %w", cmp.Or(settings.GetSlurmFile(), "ConfigMap "+settings.GetSlurmConfigMap()), err)
		}
		out.report(ctx, tree, err)
	}
}

func (w *Watcher) readSlurm(ctx context.Context, settings *pb.FabricSettings) ([]byte, error) {
	if path := settings.GetSlurmFile(); path != "" {
		return readRegularFile(path, slurm.MaxBytes+1)
	}
	namespace, name, _ := strings.Cut(settings.GetSlurmConfigMap(), "/")
	configMap, err := getCore[*corev1.ConfigMap](ctx, w.client, "configmaps", types.NamespacedName{Namespace: namespace, Name: name})
	if err != nil {
		return nil, err
	}
	return slurm.FromConfigMap(configMap)
}

// readRegularFile reads at most limit bytes. It refuses a pipe, which could block for ever.
func readRegularFile(path string, limit int64) ([]byte, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, errors.Unwrap(err) // the caller names the path
	} else if !info.Mode().IsRegular() {
		return nil, errors.New("not a regular file")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}
