package web

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-rod/rod/lib/input"

	"github.com/isoline-project/isoline/integration/harness"
)

func (s scene) historyEntry(t *testing.T, p tab) {
	const entry = `[...document.querySelectorAll(".history li")].find((e) => e.innerText.includes("GPUHealthy") && e.querySelector(".write"))`
	p.load("#open=node/test/b1-r2-n3")
	p.sees(".history", "GPUHealthy", "applied", "trace")
	at := p.mustEval(`() => ` + entry + `.querySelector("time").dateTime`)
	text := p.mustEval(`() => ` + entry + `.innerText.replace(/\s+/g, " ")`)
	p.click(fmt.Sprintf(".history time[datetime=%q]", at), "")
	p.sees("#live", "Back to live")
	p.sees("#panel .heading", "b1-r2-n3 ready") // the taint comes a moment later
	p.sees("#panel", "GPUHealthy is False")
	p.sees(".history li:first-child", text)

	printed := s.stack.Query("history", "node/b1-r2-n3", "--at", at, "--limit", "1")
	if !strings.Contains(printed.Stdout, "GPUHealthy") || !strings.Contains(printed.Stdout, "applied") {
		t.Errorf("isoline history --at %s lacks the change or its write: %+v", at, printed)
	}

	p.click(".history li:first-child a", "just before")
	p.sees("#panel", "gpu-health satisfied")
	before, err := time.Parse(time.RFC3339Nano, p.mustEval(`() => new URLSearchParams(location.hash.slice(1)).get("at")`))
	harness.Must(t, err)
	if want, _ := time.Parse(time.RFC3339Nano, at); want.Sub(before) != time.Microsecond {
		t.Errorf("just before %s is %s", at, before)
	}
}

func (s scene) timeField(_ *testing.T, p tab) {
	const fieldTime = `() => new Date(document.querySelector("#moment").value).toISOString().slice(0, 19) + "Z"`
	const mapTime = `() => new URLSearchParams(location.hash.slice(1)).get("at") ?? "now"`
	p.load("")
	p.sees("#live", "Live")
	p.mustEval(`() => document.querySelector("#moment").focus()`)
	p.press(input.Tab, input.Tab, input.ArrowDown) // to the year, and one back
	p.sees("#notice", "That moment cannot be shown")
	p.await(p.mustEval(mapTime), fieldTime)
	p.back()
	p.sees("#live", "Live")
	p.await("moment", `() => document.activeElement.id`)
	p.await("true", `() => String(Math.abs(Date.now() - new Date(document.querySelector("#moment").value)) < 600_000)`)

	p.load("#at=2001-01-01T02:00:00+02:00") // as typed by hand, with the + unescaped
	p.sees("#notice", "earliest")
	p.await("2001-01-01T00:00:00Z", fieldTime)
}

func (s scene) slowCalls(t *testing.T, p tab) {
	// A slow panel says so, and the map goes on without it.
	p.load("#open=node/test/b1-r2-n4")
	p.sees("#panel", "b1-r2-n4 ready", "HISTORY")
	resume := p.stall("GetHistory")
	s.cordon(t, "b1-r2-n4", true)
	p.draws(2, "off")
	s.cordon(t, "b1-r2-n2", true)
	p.draws(3, "off")
	p.sees("#slow", "may be out of date")
	p.sees("#live", "Live")
	resume()
	p.sees("#panel", "b1-r2-n4 cordoned")
	p.counts(0, "#slow")

	// A slow map does not claim to be live.
	resume = p.stall("GetMap")
	s.cordon(t, "b1-r2-n4", false)
	s.cordon(t, "b1-r2-n2", false)
	p.sees("#live", "Behind")
	p.sees("#banner", "slow to answer", "The map shows")
	resume()
	p.draws(1, "off")
	p.sees("#live", "Live")
	p.counts(0, "#banner p")
	p.await("2000", `async () => String((await import("./static/pace.js")).restAfter(performance.now() - 10_000))`)
}

func (s scene) outage(_ *testing.T, p tab) {
	p.load("")
	p.sees("#glance", "0 stale clusters")
	s.stack.Watcher.Stop()
	p.click("#glance a", "1 stale cluster")
	p.sees("#panel", "test no watcher is connected")
	p.click("#tabs a", "Place a workload")
	p.paste("#manifest", job(1))
	p.click("#ask", "")
	p.sees("#panel", "It is not known whether it fits", "no watcher is connected")
	p.click("#panel a.button", "Preview preemption")
	p.sees("#panel", "No plan was found, though one may exist")

	s.stack.Topology.Stop()
	p.sees("#banner", "Not updating")
	p.sees("#live", "Offline")
	p.draws(1, "warn") // the last map stays
	p.paste("#search", "r2-n3")
	p.sees("#panel", "1 result", "b1-r2-n3")
	s.stack.Topology.Restart()
	p.sees("#live", "Live")
	p.counts(0, "#banner p, #panel .failure")
}

func (s scene) outageInThePast(_ *testing.T, p tab) {
	p.load("#open=node/test/b1-r2-n3")
	p.click(".history time", "") // long enough ago that it cannot pass for the time of loading
	p.sees("#live", "Back to live")
	p.counts(0, "#stage[aria-busy=true]")
	shown := p.mustEval(`() => document.querySelector(".history time").innerText`)

	s.stack.Topology.Stop()
	p.click(".crumbs a", "rack-1-2")
	p.click("#panel a.row", "b1-r2-n1")
	p.sees("#panel", "This could not be loaded")
	p.sees("#banner", "Not updating", "The map shows "+shown)
	s.stack.Topology.Restart()
	p.sees("#panel", "b1-r2-n1", "READINESS RULES", "HISTORY")
	p.counts(0, "#banner p, #panel .failure")
}
