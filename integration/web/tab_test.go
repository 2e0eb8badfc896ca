// Package web tests the map in headless Chromium, and the API over HTTP.
package web

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/proto"

	"github.com/isoline-project/isoline/integration/browser"
	"github.com/isoline-project/isoline/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// tab is the one page of a browser. Its test fails if the page throws, breaks its
// Content-Security-Policy or asks another site for anything.
type tab struct {
	t    testing.TB
	page *rod.Page
	site string
}

func newTab(t testing.TB, site string) tab {
	t.Helper()
	b, err := browser.Start(t.Context())
	harness.Must(t, err)
	t.Cleanup(func() { harness.Must(t, b.Stop()) })
	harness.Must(t, b.IgnoreCertErrors(true)) // a test's own authority
	page, err := b.Page(proto.TargetCreateTarget{})
	harness.Must(t, err)

	ctx, stop := context.WithCancel(context.Background())
	var listening sync.WaitGroup
	listening.Go(page.Context(ctx).EachEvent(
		func(e *proto.RuntimeExceptionThrown) {
			t.Errorf("the page threw: %s %+v", e.ExceptionDetails.Text, e.ExceptionDetails.Exception)
		},
		func(e *proto.LogEntryAdded) {
			if e.Entry.Source == proto.LogLogEntrySourceSecurity {
				t.Errorf("the browser objects: %s", e.Entry.Text)
			}
		},
		func(e *proto.NetworkRequestWillBeSent) {
			// The browser draws its own calendar button from a data: address.
			if url := e.Request.URL; !strings.HasPrefix(url, site+"/") && !strings.HasPrefix(url, "data:") {
				t.Errorf("the page asked for %s", url)
			}
		}))
	t.Cleanup(func() {
		stop()
		listening.Wait()
	})
	p := tab{t, page, site}
	p.resize(wide, tall)
	p.prefer("light")
	return p
}

// The window's size, unless a test changes it.
const wide, tall = 1440, 900

func (p tab) resize(width, height int) {
	harness.Must(p.t, p.page.SetViewport(&proto.EmulationSetDeviceMetricsOverride{Width: width, Height: height, DeviceScaleFactor: 1}))
}

// stall keeps the page's calls of a method from leaving the browser, until resume is called or the test ends.
func (p tab) stall(method string) (resume func()) {
	harness.Must(p.t, proto.FetchEnable{Patterns: []*proto.FetchRequestPattern{{URLPattern: "*/" + method}}}.Call(p.page))
	resume = sync.OnceFunc(func() { harness.Must(p.t, proto.FetchDisable{}.Call(p.page)) })
	p.t.Cleanup(resume)
	return resume
}

// prefer sets the system's theme, and turns off flights of the camera.
func (p tab) prefer(scheme string) {
	harness.Must(p.t, proto.EmulationSetEmulatedMedia{Features: []*proto.EmulationMediaFeature{
		{Name: "prefers-color-scheme", Value: scheme}, {Name: "prefers-reduced-motion", Value: "reduce"},
	}}.Call(p.page))
}

// run runs a subtest on the same page.
func (p tab) run(name string, test func(t *testing.T, p tab)) {
	p.t.(*testing.T).Run(name, func(t *testing.T) { test(t, tab{t, p.page, p.site}) })
}

// load opens a link afresh, as its recipient would.
func (p tab) load(fragment string) {
	p.t.Helper()
	url := p.site + "/" + fragment
	if p.mustEval(`() => { window.outgoing = true; return location.href }`) == "about:blank" {
		harness.Must(p.t, p.page.Navigate(url))
	} else { // going to another fragment would not load the page
		// The outgoing page must not put its own address back, as it does a moment after its camera has moved.
		p.mustEval(`(url) => { history.replaceState(null, "", url); history.replaceState = history.pushState = () => {} }`, url)
		harness.Must(p.t, proto.PageReload{}.Call(p.page))
	}
	p.await("complete", `() => window.outgoing ? "outgoing" : document.readyState`)
}

// eval runs a JavaScript function, and returns its result as text.
func (p tab) eval(function string, args ...any) (string, error) {
	result, err := p.page.Timeout(harness.Patience).Eval(function, args...)
	if err != nil {
		return "", err
	}
	return result.Value.Str(), nil
}

func (p tab) mustEval(function string, args ...any) string {
	p.t.Helper()
	result, err := p.eval(function, args...)
	harness.Must(p.t, err)
	return result
}

// await waits until a JavaScript function returns want.
func (p tab) await(want, function string, args ...any) {
	p.t.Helper()
	harness.EventuallyEqual(p.t, want, func() (string, error) { return p.eval(function, args...) })
}

// sees waits until an element visibly has all of some texts. Any white space counts as one blank.
func (p tab) sees(selector string, texts ...string) {
	p.t.Helper()
	harness.Eventually(p.t, func() error {
		got, err := p.eval(`s => { const e = document.querySelector(s); return e?.checkVisibility() ? e.innerText.replace(/\s+/g, " ") : "" }`, selector)
		for _, text := range texts {
			if !strings.Contains(got, text) {
				return errors.Join(err, fmt.Errorf("%s lacks %q: %q", selector, text, got))
			}
		}
		return err
	})
}

// counts waits until n elements are visible.
func (p tab) counts(n int, selector string) {
	p.t.Helper()
	p.await(fmt.Sprint(n), `s => String([...document.querySelectorAll(s)].filter((e) => e.checkVisibility()).length)`, selector)
}

// onScreen waits until an element is in the window, with nothing over its middle.
func (p tab) onScreen(selector string) {
	p.t.Helper()
	p.await("on screen", `s => {
		const e = document.querySelector(s), r = e.getBoundingClientRect();
		return e.contains(document.elementFromPoint(r.x + r.width / 2, r.y + r.height / 2)) ? "on screen" : JSON.stringify(r);
	}`, selector)
}

// holds waits until a field has a value.
func (p tab) holds(selector, value string) {
	p.t.Helper()
	p.await(value, `s => document.querySelector(s).value`, selector)
}

func (p tab) back() {
	p.t.Helper()
	p.mustEval(`() => history.back()`)
}

// aim returns the middle of the first visible element that has a text. It also cancels the next click unless that lands
// on the element that is the first by then, and sets window.hit if it does.
const aim = `(selector, text) => {
	const find = () => [...document.querySelectorAll(selector)].find((e) => e.checkVisibility() && e.textContent.includes(text));
	find().scrollIntoView({block: "nearest"});
	window.hit = false;
	removeEventListener("click", window.guard, true);
	window.guard = (event) => {
		window.hit = find()?.contains(event.target) ?? false;
		if (window.hit) return;
		event.preventDefault();
		event.stopPropagation();
	};
	addEventListener("click", window.guard, {capture: true, once: true});
	const r = find().getClientRects()[0];
	return [r.x + r.width / 2, r.y + r.height / 2].join(" ");
}`

// click clicks the first of some elements that has a text. It tries again if a live update moves that from under the pointer.
func (p tab) click(selector, text string) {
	p.t.Helper()
	harness.Eventually(p.t, func() error {
		place, err := p.eval(aim, selector, text)
		if err != nil {
			return fmt.Errorf("no %s has %q: %w", selector, text, err)
		}
		var at proto.Point
		if _, err := fmt.Sscan(place, &at.X, &at.Y); err != nil {
			return err
		}
		p.clickAt(at)
		if p.mustEval(`() => String(window.hit)`) != "true" {
			return fmt.Errorf("a click at %v missed the %s that has %q", at, selector, text)
		}
		return nil
	})
}

func (p tab) clickAt(at proto.Point) {
	p.t.Helper()
	harness.Must(p.t, p.page.Mouse.MoveTo(at))
	harness.Must(p.t, p.page.Mouse.Click(proto.InputMouseButtonLeft, 1))
}

func (p tab) press(keys ...input.Key) {
	p.t.Helper()
	harness.Must(p.t, p.page.Keyboard.Type(keys...))
}

// paste replaces the text of a field.
func (p tab) paste(selector, text string) {
	p.t.Helper()
	p.mustEval(`s => { const e = document.querySelector(s); e.focus(); e.select() }`, selector)
	harness.Must(p.t, p.page.InsertText(text))
}

func (p tab) link() string {
	p.t.Helper()
	return p.mustEval(`() => location.hash`)
}

// patches finds what the canvas has drawn in a colour of the theme. It returns the middle
// of each patch the size of a tile or more, in reading order.
func (p tab) patches(color string) ([]proto.Point, error) { return p.shapes(color, true) }

// shapes is like patches. Unless solid is set, it finds the rings of that size.
func (p tab) shapes(color string, solid bool) (found []proto.Point, err error) {
	result, err := p.page.Timeout(harness.Patience).Eval(`(name, solid) => {
		const canvas = document.querySelector("canvas"), {width, height} = canvas, {x: left, y: top} = canvas.getBoundingClientRect();
		const probe = document.querySelector("#keys");
		probe.style.color = "var(--" + name + ")";
		const [r, g, b] = getComputedStyle(probe).color.match(/\d+/g).map(Number);
		const copy = new OffscreenCanvas(width, height).getContext("2d");
		copy.drawImage(canvas, 0, 0);
		const pixels = new Uint32Array(copy.getImageData(0, 0, width, height).data.buffer);
		const wanted = (255 << 24 | b << 16 | g << 8 | r) >>> 0, found = [];
		for (let start = pixels.indexOf(wanted); start >= 0; start = pixels.indexOf(wanted, start)) {
			let n = 0, x = 0, y = 0, least = width, most = 0;
			for (const todo = [start]; todo.length > 0; ) {
				const i = todo.pop();
				if (pixels[i] !== wanted) continue;
				pixels[i] = 0;
				n++, x += i % width, y += i / width, least = Math.min(least, i % width), most = Math.max(most, i % width);
				for (const row of [i - width, i, i + width]) todo.push(row - 1, row, row + 1);
			}
			if (most - least > 14 && n > (most - least) ** 2 / 3 === solid) found.push({x: left + x / n, y: top + y / n}); // no letter
		}
		return found;
	}`, color, solid)
	if err != nil {
		return nil, err
	}
	return found, result.Value.Unmarshal(&found)
}

// draws waits until the canvas has n tiles of a colour, and returns where they are.
func (p tab) draws(n int, color string) (tiles []proto.Point) {
	p.t.Helper()
	harness.Eventually(p.t, func() (err error) {
		if tiles, err = p.patches(color); err == nil && len(tiles) != n {
			err = fmt.Errorf("the map has %d tiles of the colour %q, want %d", len(tiles), color, n)
		}
		return err
	})
	return tiles
}

// rings waits until n tiles have the ring that marks what was found.
func (p tab) rings(n int) {
	p.t.Helper()
	harness.EventuallyEqual(p.t, n, func() (int, error) {
		found, err := p.shapes("accent", false)
		return len(found), err
	})
}
