package stripe

import (
	"net/url"
	"strings"
	"unicode/utf8"
)

// A card statement shows the account's prefix, "* " and the charge's suffix. Stripe
// cuts what does not fit and still charges, so only what Stripe refuses is refused here.
const (
	maxDescriptor  = 22
	shortestPrefix = 2
	// mostSuffixShown is what the shortest prefix leaves.
	mostSuffixShown = maxDescriptor - shortestPrefix - len("* ")

	suffixParam     = "statement_descriptor_suffix"
	suffixRoom      = `a descriptor's 22 characters include the account's prefix and "* ", which leave 10 to 18`
	noticeSuffixCut = "Stripe will cut this charge's " + suffixParam + ": " + suffixRoom
)

func (f field) suffix() (*string, error) {
	if utf8.RuneCountInString(f.Text()) > maxDescriptor {
		return nil, f.Errorf("may have at most %d characters, and fewer are shown: %s", maxDescriptor, suffixRoom)
	}
	return f.text(maxDescriptor)
}

// suffixIsCut reports whether a request's suffix is too long for any account.
func suffixIsCut(body string) bool {
	if !strings.Contains(body, suffixParam) {
		return false
	}
	values, _ := url.ParseQuery(body) // We encoded it.
	return utf8.RuneCountInString(values.Get(suffixParam)) > mostSuffixShown
}
