//go:build !unix

package localpg

import (
	"errors"
	"syscall"
)

func unprivilegedAccount() (*account, error) {
	return nil, errors.New("this needs Linux or macOS; on Windows, use WSL")
}

func processAttributes(int, *account) *syscall.SysProcAttr { return nil }
