package strictjson_test

import (
	"encoding/json"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/strictjson"
)

// decode reads a whole value into what json.Unmarshal would give with UseNumber.
func decode(v strictjson.Value, fold func(string) string, limit int) (any, error) {
	switch v.Kind() {
	case strictjson.Object:
		object := map[string]any{}
		return object, v.Members(fold, func(m strictjson.Member) (err error) {
			object[m.Name], err = decode(m.Value, fold, limit)
			return err
		})
	case strictjson.List:
		elements, err := v.Elements(limit)
		list := make([]any, len(elements))
		for i := 0; i < len(elements) && err == nil; i++ {
			list[i], err = decode(elements[i], fold, limit)
		}
		return list, err
	case strictjson.String:
		return v.Text(), nil
	case strictjson.Number:
		return json.Number(v.Text()), nil
	case strictjson.Bool:
		return v.Text() == "true", nil
	default:
		return nil, nil
	}
}

func TestFaultIsNamedByItsPath(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("k", 65)
	for text, want := range map[string]string{
		``:                              "payload: is not valid JSON, or is nested too deeply",
		`{} {}`:                         "payload: is not valid JSON, or is nested too deeply",
		"\"caf\xe9\"":                   "payload: is not valid UTF-8",
		`{"a":1,"\u0041":1}`:            "A: is given twice; keep one",
		`{"a":[null,{"b":null,"b":1}]}`: "a[1].b: is given twice; keep one",
		`{"a":{"b\n":[1,2,null]}}`:      `a."b\n": has more than 2 entries`,
		`{"` + long + `":[1,2,3]}`:      `"` + long[:64] + `": has more than 2 entries`,
	} {
		v, err := strictjson.Parse([]byte(text))
		if err == nil {
			_, err = decode(v, strings.ToLower, 2)
		}
		if err == nil || err.Error() != want {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestLargeValueIsNotCopied(t *testing.T) {
	large := `"` + strings.Repeat(`x\n`, 1<<20) + `"`
	data := []byte(`{"files": [ ` + large + ` ]}`)
	var before, after runtime.MemStats
	var files []strictjson.Value

	runtime.ReadMemStats(&before)
	top, err := strictjson.Parse(data)
	if err == nil {
		err = top.Members(strictjson.Exact, func(m strictjson.Member) (err error) {
			files, err = m.Elements(1)
			return err
		})
	}
	runtime.ReadMemStats(&after)

	if err != nil || len(files) != 1 || string(files[0].Raw()) != large {
		t.Fatalf("read %d values, %v", len(files), err)
	}
	if used := after.TotalAlloc - before.TotalAlloc; used > uint64(len(large)/10) {
		t.Errorf("reading %d bytes allocated %d", len(large), used)
	}
}

func FuzzValuesAgreeWithTheStandardLibrary(f *testing.F) {
	for _, text := range []string{
		` { "a" : [ 1.50 , -0e9, true, false, null, {}, [] ] , "" : "\\\"]}," } `,
		`{"\ud83c": "\ud83c\udf89 \udf89", "A": 1, "a": 2}`, `{"a":1,"a":2}`, `"a"`, `null`,
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		data := []byte(text)
		v, err := strictjson.Parse(data)
		if err != nil {
			return
		}
		got, err := decode(v, strictjson.Exact, len(text))
		if string(data) != text {
			t.Fatalf("the input was changed to %q", data)
		}
		if err != nil && strings.HasSuffix(err.Error(), "is given twice; keep one") {
			return
		}
		var want any
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		if decoder.Decode(&want) != nil || err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %#v (%v), want %#v", got, err, want)
		}
	})
}
