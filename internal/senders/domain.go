package senders

import (
	"errors"
	"net/mail"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

var (
	// domains maps names as browsers do: ß stays a letter, and an underscore is allowed.
	domains     = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false), idna.VerifyDNSLength(true))
	domainShape = regexp.MustCompile(`^[a-z0-9_.-]+$`)

	errDomain = errors.New("has an international domain that is not valid; check its spelling")
)

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf })
}

// ASCIIDomain writes an international domain in punycode. Any other is returned as it is.
func ASCIIDomain(domain string) (string, error) {
	if isASCII(domain) {
		return domain, nil
	}
	name, rooted := strings.CutSuffix(domain, ".")
	name, err := domains.ToASCII(name)
	// Mapping can produce punctuation, as from a full-width slash or @.
	if err != nil || !domainShape.MatchString(name) {
		return "", errDomain
	}
	if rooted {
		name += "."
	}
	return name, nil
}

// ASCIIAddress writes an email address with its domain in punycode. The name and
// the part before the @ stay as they were written, and so does text that is no address.
func ASCIIAddress(text string) (string, error) {
	if isASCII(text) {
		return text, nil
	}
	domain := domainOf(text)
	converted, err := ASCIIDomain(domain)
	if err != nil {
		return "", err
	}
	// A name or a comment may repeat the domain. The parser tells which one is the address's.
	for end := len(text); ; {
		start := strings.LastIndex(text[:end], domain)
		if start < 0 {
			return "", errDomain
		}
		if changed := text[:start] + converted + text[start+len(domain):]; domainOf(changed) == converted {
			return changed, nil
		}
		end = start
	}
}

// domainOf is empty for text that is no address.
func domainOf(text string) string {
	parsed, err := mail.ParseAddress(text)
	if err != nil {
		return ""
	}
	return parsed.Address[strings.LastIndex(parsed.Address, "@")+1:]
}
