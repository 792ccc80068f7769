package strictjson_test

import (
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/strictjson"
)

func TestOnlyAStringOfAnObjectOrAListCountsAsEncodedTwice(t *testing.T) {
	t.Parallel()
	for data, want := range map[string]bool{
		`"{\"a\": 1}"`:           true,
		` "\n[1, 2]\n" `:         true,
		`"\u007b}"`:              true,
		`"\"{\\\"a\\\": 1}\""`:   true,
		``:                       false,
		`""`:                     false,
		`{"a": "{}"}`:            false,
		`["{}"]`:                 false,
		`"12"`:                   false,
		`"\"quoted\""`:           false,
		`"{name} has signed up"`: false,
		`"{}`:                    false,
	} {
		if got := strictjson.EncodedTwice([]byte(data)); got != want {
			t.Errorf("%s: got %v", data, got)
		}
	}
}
