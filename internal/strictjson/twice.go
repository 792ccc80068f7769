package strictjson

import (
	"bytes"
	"encoding/json"
)

// TwiceFix says how to stop JSON being encoded twice.
const TwiceFix = "give the database driver the value itself and not its JSON, or cast the parameter as $1::text::json"

// EncodedTwice reports whether data is a JSON string whose text is the JSON of an
// object or a list. Some drivers make one when given JSON for a json parameter.
// For any data but a string, it reads no further than the first character.
func EncodedTwice(data []byte) bool {
	// The limit bounds the work. Two faulty layers are already rare.
	for layers := range 4 {
		data = bytes.TrimLeft(data, " \t\r\n")
		if len(data) == 0 || data[0] != '"' {
			return layers > 0 && json.Valid(data) && (data[0] == '{' || data[0] == '[')
		}
		var text string
		if json.Unmarshal(data, &text) != nil {
			return false
		}
		data = []byte(text)
	}
	return false
}

// Misfit is the error for a value of the wrong form. If the value was encoded
// twice, it names that as the cause.
func (v Value) Misfit(problem string) error {
	switch {
	case !EncodedTwice(v.raw):
		return v.Errorf("%s", problem)
	case v.Path == "":
		return v.Errorf("%s, but is a string of JSON that was encoded twice; %s", problem, TwiceFix)
	default:
		return v.Errorf("is a string of JSON that was encoded twice; write the value itself, and encode only the whole payload")
	}
}
