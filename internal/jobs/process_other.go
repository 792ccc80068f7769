//go:build !linux

package jobs

import "syscall"

// dieWithParent has no counterpart here, so the guard works alone.
func dieWithParent(*syscall.SysProcAttr) {}
