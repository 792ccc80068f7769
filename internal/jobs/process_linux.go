package jobs

import "syscall"

// dieWithParent covers the moment before the guard has been told the group's id.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }
