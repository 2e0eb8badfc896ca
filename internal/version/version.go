// Package version tells which build of Isoline this is.
package version

import "runtime/debug"

// Version is set by the linker in release builds.
var Version string

// String returns Version, or what the Go toolchain recorded, or "devel".
func String() string {
	if Version != "" {
		return Version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
