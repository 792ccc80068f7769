package config

import (
	"errors"
	"regexp"
	"strings"
)

func readEnvironment(top *section, c *Config) {
	name := top.valueOrVariable("environment", "DISPATCHER_ENVIRONMENT")
	set(name, &c.Environment, ParseEnvironment)
}

var environmentName = regexp.MustCompile(`^[a-z0-9][a-z0-9_.-]{0,62}$`)

// ParseEnvironment returns the name of an environment as it is stored, in lower case.
func ParseEnvironment(text string) (string, error) {
	name := strings.ToLower(strings.TrimSpace(text))
	if !environmentName.MatchString(name) {
		return "", errors.New("write a name such as production or staging: 1 to 63 ASCII letters, digits, _, . and -, with a letter or digit first")
	}
	return name, nil
}
