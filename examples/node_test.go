//go:build interop

package examples_test

import "testing"

// It needs "npm ci" in receiver-node.
func TestNodeReceiverDoesEachWebhooksWorkOnce(t *testing.T) {
	checkReceiver(t, "node", "receiver-node/receiver.js")
}
