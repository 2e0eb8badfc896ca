package watchers

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/isoline-project/isoline/internal/kinds"
	pb "github.com/isoline-project/isoline/proto/isoline/v1"
	"github.com/isoline-project/isoline/watchers/ufm"
)

// A failed poll is tried again after firstUFMRetry, then after twice as long each time.
const (
	firstUFMRetry = time.Second
	lastUFMRetry  = 5 * time.Minute
)

// ufmEntry is what Volcano's ConfigMap says of UFM. The zero value says that it is off.
type ufmEntry struct {
	config ufm.Config
	fault  string
}

// readUFMEntry takes nil for no ConfigMap. One that is not readable at all says
// nothing of UFM, and its own fact has the fault.
func readUFMEntry(object runtime.Object) (entry ufmEntry, readable bool) {
	configMap, ok := object.(*corev1.ConfigMap)
	if !ok {
		return entry, true
	}
	sources, err := kinds.VolcanoSources(configMap)
	if err != nil {
		return entry, false
	}
	if entry.config, err = ufm.ReadConfig(sources); err != nil {
		entry.fault = fmt.Sprintf("its entry in the ConfigMap %s/%s: %v", configMap.Namespace, configMap.Name, err)
	}
	return entry, true
}

// followUFM polls as the latest entry says. An edit elsewhere in the ConfigMap does not disturb it.
func (w *Watcher) followUFM(ctx context.Context, out *fabricFeed, entries <-chan ufmEntry) {
	var current *ufmEntry
	stop := func() {}
	defer func() { stop() }()
	for {
		select {
		case <-ctx.Done():
			return
		case entry := <-entries:
			if current != nil && entry == *current {
				continue
			}
			stop()
			switch current = &entry; {
			case entry.fault != "":
				out.report(ctx, nil, errors.New(entry.fault))
			case entry == ufmEntry{}:
				out.stop(ctx)
			default:
				stop = w.startUFM(ctx, out, entry.config)
			}
		}
	}
}

// startUFM polls until stop is called, which interrupts a poll and waits for its end.
func (w *Watcher) startUFM(ctx context.Context, out *fabricFeed, config ufm.Config) (stop func()) {
	polling, cancel := context.WithCancel(ctx)
	var poller sync.WaitGroup
	poller.Go(func() {
		for retry := firstUFMRetry; ; {
			tree, err := w.pollUFM(polling, config)
			if polling.Err() != nil {
				return
			}
			// This takes the run's context: the feed outlives the poller, so it must drop nothing.
			if out.report(ctx, tree, err) {
				retry = firstUFMRetry
				sleep(polling, config.Interval)
			} else {
				sleep(polling, min(retry, config.Interval))
				retry = min(2*retry, lastUFMRetry)
			}
		}
	})
	return func() {
		cancel()
		poller.Wait()
	}
}

// pollUFM reads the Secret anew, so that a changed login needs no restart.
func (w *Watcher) pollUFM(ctx context.Context, config ufm.Config) (*pb.Fabric, error) {
	secret, err := getCore[*corev1.Secret](ctx, w.client, "secrets", config.Secret)
	if err != nil {
		return nil, fmt.Errorf("read the Secret %s: %w", config.Secret, err)
	}
	return ufm.Poll(ctx, config, secret, w.config.Settings.GetFabric().GetUfmTimeout().AsDuration())
}
