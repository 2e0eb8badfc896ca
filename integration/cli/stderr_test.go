package cli_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/isoline-project/isoline/integration/harness"
)

// client-go logs a reply that breaks off, as it does when a list is cancelled because another has failed.
func TestAFailedListPrintsOnlyItsError(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "100")
		_, _ = w.Write([]byte("{"))
	}))
	defer server.Close()
	kubeconfig := file(t, fmt.Sprintf(`{current-context: east, contexts: [{name: east, context: {cluster: east}}], clusters: [{name: east, cluster: {server: %q}}]}`, server.URL))

	expect(t, harness.Run(t, "tree", "--kubeconfig", kubeconfig), 2, `\Aisoline: cluster east at .*: cannot list .*unexpected EOF\n\z`)
}
