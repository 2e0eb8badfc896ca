package fabric_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/isoline-project/isoline/integration/harness"
	"github.com/isoline-project/isoline/integration/sandbox"
)

func TestSlurm(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "topology.conf")
	write := func(text string) {
		harness.Must(t, os.WriteFile(path+".new", []byte(text), 0o600))
		harness.Must(t, os.Rename(path+".new", path))
	}
	c := cluster{harness.NewStack(t, newSandbox(t), harness.StackOptions{
		Write: "hypernodes", WatcherRules: watcherRules("configmaps", "slurm"),
		WatcherArgs: []string{"--slurm-interval", "100ms", "--slurm-topology", path},
	}), t}
	prints := func(want string) {
		t.Helper()
		if out := c.Query("tree", "-o", "slurm"); out.Stdout != want {
			t.Fatalf("-o slurm gives:\n%s%s", out.Stdout, out.Stderr)
		}
	}

	c.step("a missing file is named, and no guess from labels takes its place")
	c.settled("topology.conf: no such file or directory")
	c.noWritesSince(time.Time{})

	c.step("a tree is published, and written back")
	write("SwitchName=tor2 Nodes=n[3-4],login\r\nSwitchName=tor1 Nodes=n1,n2\r\nSwitchName=top Switches=tor[1-2]\r\n")
	c.expect("slurm-tier1-tor1 t1 [n1 n2] 2", "slurm-tier1-tor2 t1 [n3 n4] 2", "slurm-tier2-top t2 [slurm-tier1-tor1 slurm-tier1-tor2] 2")
	c.settled()
	prints("SwitchName=top Switches=tor[1-2]\nSwitchName=tor1 Nodes=n[1-2]\nSwitchName=tor2 Nodes=n[3-4]\nSwitchName=no-topology Nodes=n5\n")

	c.step("a broken file keeps the last good tree in force, also across a restart")
	since := time.Now()
	write("SwitchName=tor1 Nodes=n1\nSwitchName=tor2 Nodes=n[3-")
	c.settled("line 2: Nodes")
	c.restart()
	c.settled("a [ is not closed; the last good tree is still in use")
	c.noWritesSince(since)
	harness.Must(t, c.Sandbox.CreateNodes(t.Context(), sandbox.Node("login", "block", "rack")))
	c.expect("slurm-tier1-tor1 t1 [n1 n2] 2", "slurm-tier1-tor2 t1 [login n3 n4] 3", "slurm-tier2-top t2 [slurm-tier1-tor1 slurm-tier1-tor2] 2")
	c.settled("line 2")
	c.places(3, "tier-1", "login", "n3", "n4")

	c.step("blocks come from a ConfigMap")
	i := slices.Index(c.Watcher.Args, "--slurm-topology")
	c.Watcher.Args[i], c.Watcher.Args[i+1] = "--slurm-configmap", "default/slurm"
	c.Watcher.Restart()
	c.settled(`ConfigMap default/slurm: configmaps "slurm" not found`)
	const blocks = "BlockName=z Nodes=n[1-2]\nBlockName=pad\nBlockName=b Nodes=n[3-4]\nBlockName=a Nodes=n5\nBlockSizes=2,4\n"
	const configMap = "apiVersion: v1\nkind: ConfigMap\nmetadata: {namespace: default, name: slurm}\ndata: {topology.conf: %q}"
	c.apply(fmt.Sprintf(configMap, blocks))
	c.expect("slurm-tier1-a t1 [n5] 1", "slurm-tier1-b t1 [n3 n4] 2", "slurm-tier1-z t1 [n1 n2] 2",
		"slurm-tier2-block-4-1 t2 [slurm-tier1-z] 1", "slurm-tier2-block-4-2 t2 [slurm-tier1-a slurm-tier1-b] 2")
	c.settled()
	prints(blocks)
	c.places(3, "block")
	c.places(3, "block-4", "n3", "n4", "n5")

	c.step("a block that becomes a switch loses its tierName")
	c.apply(fmt.Sprintf(configMap, "SwitchName=a Nodes=n[1-5]"))
	c.expect("slurm-tier1-a t1 [n1 n2 n3 n4 n5] 5")
	c.settled()
}
