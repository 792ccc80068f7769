package config

import (
	"errors"
	"net"
	"strconv"
	"strings"
)

func readGeneral(top *section, c *Config) {
	listen := top.valueOrVariable("listen", "DISPATCHER_LISTEN")
	listen.setString(&c.Listen, checkListen)
	top.value("lease_margin").setDuration(&c.LeaseMargin)
	top.value("reconcile_interval").setDuration(&c.ReconcileInterval)
	top.value("retention").setDuration(&c.Retention)
	top.value("shutdown_timeout").setDuration(&c.ShutdownTimeout)
}

func checkListen(address string) error {
	host, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil || strings.ContainsAny(host, "/@ ") {
		return errors.New("not an address; write HOST:PORT, such as 127.0.0.1:9464, or :9464 for every interface")
	}
	return nil
}
