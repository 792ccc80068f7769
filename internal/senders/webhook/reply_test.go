package webhook

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestErrorPageDoesNotRevealATokenInTheURL(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "Cannot POST "+r.RequestURI+" with "+r.URL.Query().Get("code"), http.StatusNotFound)
	}))
	t.Cleanup(server.Close)

	got := configured(t, server.URL+"/hooks/pathpathpathpathpath?v=2&code=query%2Fqueryqueryquery").Send(t.Context(), message)
	if want := "Cannot POST /hooks/[secret]?v=2&code=[secret] with [secret]"; got.Reply != want {
		t.Errorf("the reply is %q, want %q", got.Reply, want)
	}
}
