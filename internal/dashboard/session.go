package dashboard

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// MinTokenLength keeps a random token beyond guessing, since tries are not limited.
const MinTokenLength = 24

const (
	cookieName  = "dispatcher_session"
	sessionLife = 12 * time.Hour
)

// same compares in constant time. It hashes first, so that the time does not
// reveal the token's length either.
func same(a, b string) bool {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(x[:], y[:]) == 1
}

// sign returns an expiry signed with the token, for one purpose. Every process that
// has the token accepts it, and none does once the token has changed.
func sign(token, purpose string, expires time.Time) string {
	stamp := strconv.FormatInt(expires.Unix(), 10)
	mac := hmac.New(sha256.New, []byte(token))
	mac.Write([]byte("dashboard " + purpose + " until " + stamp))
	return stamp + "." + base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// signed reports whether sign made the value, and it has not expired.
func signed(token, purpose, value string, now time.Time) bool {
	stamp, _, _ := strings.Cut(value, ".")
	seconds, err := strconv.ParseInt(stamp, 10, 64)
	expires := time.Unix(seconds, 0)
	return err == nil && now.Before(expires) && same(value, sign(token, purpose, expires))
}

const sessionPurpose = "session"

func session(token string, expires time.Time) string { return sign(token, sessionPurpose, expires) }

// currentToken checks the length again, because a file can be rewritten after the start.
func (d *dashboard) currentToken() (token string, usable bool) {
	token = d.token.Reveal()
	return token, len(token) >= MinTokenLength
}

func (d *dashboard) authorized(r *http.Request) bool {
	token, usable := d.currentToken()
	if scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") && same(strings.TrimSpace(given), token) {
		return usable
	}
	cookie, err := r.Cookie(cookieName)
	return usable && err == nil && signed(token, sessionPurpose, cookie.Value, time.Now())
}

func (d *dashboard) signedIn(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case d.authorized(r):
			next.ServeHTTP(w, r)
		case r.Method == http.MethodPost:
			d.askForToken(w, r, "/", "You are not signed in, so nothing was changed.")
		default:
			d.askForToken(w, r, r.URL.RequestURI(), "")
		}
	})
}

func (d *dashboard) askForToken(w http.ResponseWriter, r *http.Request, next, why string) {
	w.Header().Set("WWW-Authenticate", `Bearer realm="dispatcher"`)
	d.render(w, page{
		template: "sign-in", status: http.StatusUnauthorized, Title: "Sign in",
		Banner: banner{"bad", why}, Unsaved: r.PostFormValue("reason"), Data: next,
	})
}

// signIn takes the token from the form or from a link. It redirects whether or
// not a link's token is right, so that the token leaves the address bar.
func (d *dashboard) signIn(w http.ResponseWriter, r *http.Request) {
	next := r.FormValue("next")
	if local, _ := regexp.MatchString(`^/[a-z]*(\?[!-~]*)?$`, next); !local {
		next = "/"
	}
	token, usable := d.currentToken()
	switch {
	case usable && same(field(r.Form, "token"), token):
		setCookie(w, r, cookieName, session(token, time.Now().Add(sessionLife)), int(sessionLife.Seconds()))
		http.Redirect(w, r, next, http.StatusSeeOther)
	case r.Method != http.MethodPost && (d.authorized(r) || !r.Form.Has("token") && !r.Form.Has("refused")):
		http.Redirect(w, r, next, http.StatusSeeOther)
	case r.Method != http.MethodPost && r.Form.Has("token"):
		http.Redirect(w, r, link("/sign-in", "refused", "link", "next", next), http.StatusSeeOther)
	case !usable:
		d.askForToken(w, r, next, "Nobody can sign in: admin_token_file now holds a token that is too short.")
	case r.Method != http.MethodPost:
		d.askForToken(w, r, next, "That link does not hold the admin token. It may be cut short, or the token may have changed.")
	default:
		d.askForToken(w, r, next, "That is not the admin token.")
	}
}

func signOut(w http.ResponseWriter, r *http.Request) {
	setCookie(w, r, cookieName, "", -1)
	http.Redirect(w, r, "/", http.StatusSeeOther)
}

// setCookie is Lax so that a link in an alert opens its page. No GET changes anything.
func setCookie(w http.ResponseWriter, r *http.Request, name, value string, maxAge int) {
	http.SetCookie(w, &http.Cookie{
		Name: name, Value: value, Path: "/", MaxAge: maxAge, HttpOnly: true, SameSite: http.SameSiteLaxMode,
		Secure: r.Header.Get("X-Forwarded-Proto") == "https" || strings.HasPrefix(r.Header.Get("Origin"), "https://"),
	})
}
