package main

import "runtime"

var _ = addScene(scene{
	hints: func(d *demo) []hint {
		open := "xdg-open"
		if runtime.GOOS == "darwin" {
			open = "open"
		}
		return []hint{{"Watch all of this on the map, in a browser", open + " http://" + d.http}}
	},
})
