package webhook

import "testing"

func TestURLIsEncodedOnce(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"https://a.test/in?team=Zürich":             "https://a.test/in?team=Z%C3%BCrich",
		"https://a.test/in?team=Z%C3%BCrich&b=%2f+": "https://a.test/in?team=Z%C3%BCrich&b=%2f+",
		"https://a.test?é":                          "https://a.test?%C3%A9",
		"https://a.test/é/a%2Fb/🎉":                  "https://a.test/%C3%A9/a%2Fb/%F0%9F%8E%89",
		`https://a.test/{a}|%2F?q={"a":"<b>^\"}`:    "https://a.test/%7Ba%7D%7C%2F?q=%7B%22a%22:%22%3Cb%3E%5E%5C%22%7D",
		"https://a.test/?a=100%&b=%4&c=%":           "https://a.test/?a=100%25&b=%254&c=%25",
		"https://a.test/a:b@c,d?e[]=f'(g)*;$!~/?":   "https://a.test/a:b@c,d?e[]=f'(g)*;$!~/?",
		"https://BÜCHER.test:8443/":                 "https://xn--bcher-kva.test:8443/",
		"https://b%C3%BCcher.test./":                "https://xn--bcher-kva.test./",
		"https://a_b.bücher。test":                   "https://a_b.xn--bcher-kva.test",
		"https://[2001:db8::1]:8443/é":              "https://[2001:db8::1]:8443/%C3%A9",
	} {
		if to, err := parseTarget(text); err != nil || to.url.String() != want {
			t.Errorf("%s: got %v, %v; want %s", text, to.url, err, want)
		}
	}
	for _, text := range []string{"https://a／b.test", "https://a＠b.test", "https://-ü.test", `https://a.test\@b.test`} {
		if to, err := parseTarget(text); err == nil {
			t.Errorf("%s was taken for %v", text, to.url)
		}
	}
}
