package kit

import (
	_ "embed"
	"html/template"
	"io"
	"net/http"
	"slices"
	"strings"
)

const emailsOnPage = 500

const (
	pagePolicy = "default-src 'none'; style-src 'unsafe-inline'; frame-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
	// emailPolicy lets an email run no script and load nothing, also in a tab of its own. Its links open in a new tab.
	emailPolicy = "sandbox allow-popups allow-popups-to-escape-sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; " +
		"frame-ancestors 'self'; form-action 'none'"
)

//go:embed pages.html
var pagesSource string

var pages = template.Must(template.New("").Funcs(template.FuncMap{
	"join": func(items []string) string { return strings.Join(items, ", ") },
}).Parse(pagesSource))

func (k *Kit) addPages() {
	k.routes.Handle("GET /{$}", http.RedirectHandler("/emails", http.StatusFound))
	k.routes.HandleFunc("GET /emails", func(w http.ResponseWriter, _ *http.Request) {
		all := k.Fakes().emails()
		slices.Reverse(all)
		render(w, "inbox", struct {
			Newest []email
			Total  int
		}{all[:min(len(all), emailsOnPage)], len(all)})
	})
	k.emailPage("GET /emails/{id}", func(w http.ResponseWriter, e email) { render(w, "email", e) })
	k.emailPage("GET /emails/{id}/html", func(w http.ResponseWriter, e email) {
		htmlHeaders(w, emailPolicy)
		// At the end, so that the email's doctype still counts.
		_, _ = io.WriteString(w, e.HTML+`<base target="_blank">`)
	})
}

func (k *Kit) emailPage(pattern string, show func(http.ResponseWriter, email)) {
	k.routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		e, err := k.Fakes().email(named{ID: r.PathValue("id")})
		if err != nil {
			http.Error(w, "There is no such email. A reset or a restart forgets them all.", http.StatusNotFound)
			return
		}
		show(w, e)
	})
}

func htmlHeaders(w http.ResponseWriter, policy string) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", policy)
	w.Header().Set("Referrer-Policy", "no-referrer")
}

func render[T any](w http.ResponseWriter, page string, data T) {
	htmlHeaders(w, pagePolicy)
	_ = pages.ExecuteTemplate(w, page, data) // It fails only when the browser has left.
}
