package senders

import "testing"

func TestOnlyAnAddressesDomainBecomesPunycode(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"Ana <Ana@ACME.test>":                  "Ana <Ana@ACME.test>",
		"Zoë <zoë@acme.test>":                  "Zoë <zoë@acme.test>",
		"not än address":                       "not än address",
		"Ana@BÜCHER.test":                      "Ana@xn--bcher-kva.test",
		"ana@bu\u0308cher.test":                "ana@xn--bcher-kva.test",
		"ana@bücher。test":                      "ana@xn--bcher-kva.test",
		"ana@straße.test":                      "ana@xn--strae-oqa.test",
		"ana@пример.рф":                        "ana@xn--e1afmkfd.xn--p1ai",
		`"ana@bücher.test" <ana@bücher.test>`:  `"ana@bücher.test" <ana@xn--bcher-kva.test>`,
		"ana@bücher.test (of bücher.test)":     "ana@xn--bcher-kva.test (of bücher.test)",
		`"Bücher, Inc." <"a@b"@bücher.test>`:   `"Bücher, Inc." <"a@b"@xn--bcher-kva.test>`,
		"=?utf-8?q?Zo=C3=AB?= <z@bücher.test>": "=?utf-8?q?Zo=C3=AB?= <z@xn--bcher-kva.test>",

		"ana@a＠b.test":      "",
		"ana@a，b.test":      "",
		"ana@-bücher.test":  "",
		"ana@\ufffd.test":   "",
		"ana@\u0308ab.test": "",
	} {
		if got, err := ASCIIAddress(text); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
}
