package workloads_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
)

var (
	firstSeed = flag.Int("seed", 1, "the first seed of the random workloads")
	seeds     = flag.Int("seeds", 4, "how many random pools to fill")
)

// testRandomWorkloads fills a random pool with random workloads, until one does not fit or has pods that wait.
func testRandomWorkloads(p *pool, seed int) {
	r := rand.New(rand.NewPCG(uint64(seed), 0))
	pick := func(options ...string) string { return options[r.IntN(len(options))] }
	upTo := func(n int) int { return 1 + r.IntN(n) }
	p.create(pick("", "", "isoline.dev/default-required-level: RACK"), upTo(3), 1+upTo(4), 2+upTo(4), upTo(6))

	for i := range 5 {
		name, level := fmt.Sprintf("w%d", i), pick("", inOneRack, inOneRack, "isoline.dev/preferred-level: RACK")
		var manifest string
		switch r.IntN(5) {
		case 0:
			manifest = job(name, strings.TrimPrefix(level+pick("", ", isoline.dev/gang-size: '2'"), ", "), 1+upTo(4))
		case 1:
			manifest = deployment(name, pick(inOneRack, "isoline.dev/gang-size: '1'"), upTo(3))
		case 2:
			manifest = leaderWorkerSet(name, pick(level, "leaderworkerset.sigs.k8s.io/exclusive-topology: RACK"), upTo(2), 1+upTo(2),
				pick("", "startupPolicy: LeaderReady,"), "")
		case 3:
			manifest = jobSet(name, pick(level, "alpha.jobset.sigs.k8s.io/exclusive-topology: RACK"), pick("", "startupPolicy: {startupPolicyOrder: InOrder},"),
				replicatedJob("driver", 1, 1, "", ""), replicatedJob("w", upTo(2), upTo(2), "", pick("", "annotations: {"+inOneRack+"}")))
		default:
			status, first := "Ready", ""
			if r.IntN(2) == 0 {
				status, first = "Complete", completes
			}
			manifest = jobSet(name, level, "", replicatedJob("first", 1, 1, "", first), replicatedJob("w", upTo(2), upTo(3), dependsOn("first", status), ""))
		}
		racks := p.agree(name, manifest, func() { p.apply(manifest) })
		if racks == "" || strings.HasPrefix(racks, "-") {
			return
		}
	}
}
