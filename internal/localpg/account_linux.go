package localpg

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// pastPrivateFolders lists ways to reach files below a folder such as /root.
func pastPrivateFolders(plain account) []account {
	with := func(name string, capability uintptr) account {
		a := plain
		a.name += " with " + name
		a.attr.AmbientCaps = []uintptr{capability}
		return a
	}
	return []account{
		with("CAP_DAC_READ_SEARCH", unix.CAP_DAC_READ_SEARCH),
		// Postgres checks its own programs with access(2), which ignores capabilities. In
		// this namespace it has none, but counts as the owner of root's files.
		{name: plain.name + " in a user namespace", gid: os.Getegid(), attr: syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: plain.uid, HostID: 0, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: plain.gid, HostID: os.Getegid(), Size: 1}},
		}},
		// Containers usually allow neither of those.
		with("CAP_DAC_OVERRIDE", unix.CAP_DAC_OVERRIDE),
	}
}
