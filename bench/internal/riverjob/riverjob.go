// Package riverjob defines the River job that carries a webhook.
package riverjob

import "encoding/json"

// Args are the job's arguments.
type Args struct {
	Key  string          `json:"key"`
	Body json.RawMessage `json:"body"`
}

// Kind implements river.JobArgs.
func (Args) Kind() string { return "webhook" }
