package stripe_test

import (
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	seedHistories()
	goleak.VerifyTestMain(m)
}
