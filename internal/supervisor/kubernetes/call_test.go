package kubernetes

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
)

func TestARefusalIsFinalUnlessTheServerHasJustBeenAway(t *testing.T) {
	for name, c := range map[string]struct {
		answers []int
		final   bool
	}{
		"a refusal alone":          {[]int{http.StatusForbidden}, true},
		"no roles after an outage": {[]int{http.StatusBadGateway, http.StatusForbidden, http.StatusForbidden}, false},
		"no token after an outage": {[]int{http.StatusBadGateway, http.StatusUnauthorized}, false},
		"a bad request after one":  {[]int{http.StatusBadGateway, http.StatusBadRequest}, true},
	} {
		t.Run(name, func(t *testing.T) {
			answer := make(chan int, 1)
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(<-answer) }))
			defer server.Close()
			s := New(Config{Node: "node", Namespace: "agent", API: func() (*rest.Config, error) { return &rest.Config{Host: server.URL}, nil }})
			var err error
			for _, status := range c.answers {
				answer <- status
				err = s.CheckLeases(t.Context())
			}
			if err == nil || mayPass(err) == c.final {
				t.Errorf("want an error that is final: %v, got %v", c.final, err)
			}
			if !c.final && strings.Contains(err.Error(), "lease.enabled") {
				t.Errorf("the chart is blamed: %v", err)
			}
		})
	}
}
