package main

import (
	"fmt"
	"html"
	"strings"
)

// draw returns an SVG with a bar for each score, as a share of what its target allows.
func draw(scores []score) string {
	const (
		left, unit, longest = 270, 220, 1.6
		top, row, width     = 44, 22, 820
	)
	bottom := top + row*len(scores)
	var b strings.Builder
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12" fill="#1f2328">
<title>Each result as a share of what its target allows</title>
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="%d" y="28" text-anchor="middle" font-weight="bold">target</text>
<text x="%d" y="28">shorter is better</text>
<path d="M%d 34V%d" stroke="#57606a" stroke-dasharray="4 3"/>
`, width, bottom+12, left+unit, left, left+unit, bottom)
	for i, s := range scores {
		y, length, colour := top+row*i, unit*min(s.share(), longest), "#2f7fc1"
		if s.share() > 1 {
			colour = "#d9741a"
		}
		fmt.Fprintf(&b, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.0f" height="14" rx="2" fill="%s"/><text x="%.0f" y="%d">%s</text>
`, left-10, y+11, html.EscapeString(s.work), left, y, length, colour, left+max(length, unit)+8, y+11, html.EscapeString(s.words(s.value)))
	}
	return b.String() + "</svg>\n"
}
