//go:build native

package metrics

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

const monitoring = "../../packaging/monitoring/"

func TestPromtoolAcceptsTheScrapeAndTheAlerts(t *testing.T) {
	for _, args := range [][]string{
		{"check", "metrics"},
		{"check", "rules", monitoring + "alerts.yml"},
		{"test", "rules", monitoring + "alerts_test.yml"},
	} {
		cmd := exec.Command("promtool", args...)
		cmd.Stdin = strings.NewReader(fullScrape(t))
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %v: %v\n%s", args, err, out)
		}
	}
}

// The alerts' own tests make their series up, so they cannot notice a renamed metric.
func TestAlertsUseOnlyMetricsThatExist(t *testing.T) {
	alerts, err := os.ReadFile(monitoring + "alerts.yml")
	must(t, err)
	body := fullScrape(t)
	for _, name := range regexp.MustCompile(`memkiller_\w+`).FindAllString(string(alerts), -1) {
		if !strings.Contains(body, "# TYPE "+name+" ") {
			t.Errorf("the agent has no metric %s", name)
		}
	}
}

type dashboard struct {
	Panels []struct {
		Title   string
		Targets []struct{ Expr string }
	}
	Templating struct {
		List []struct{ Name, Type, Definition string }
	}
}

func TestEveryDashboardQueryHasDataInARealPrometheus(t *testing.T) {
	text, err := os.ReadFile(monitoring + "dashboard.json")
	must(t, err)
	var board dashboard
	must(t, json.Unmarshal(text, &board))

	// What Grafana puts in when "All" is chosen.
	expand := strings.NewReplacer("$instance", ".*", "$rule", ".*", "$unit", ".*", "$__rate_interval", "1m", "$__interval", "1m", "$__range", "1h")
	var queries []string
	for _, panel := range board.Panels {
		if len(panel.Targets) == 0 {
			t.Errorf("the panel %q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	if want := strings.Count(string(text), `"expr"`); len(queries) != want || want == 0 {
		t.Fatalf("found %d of %d queries", len(queries), want)
	}
	for _, variable := range board.Templating.List {
		if variable.Type == "query" {
			parts := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(variable.Definition)
			// Only the series that lack the label match the labelless vector(1).
			queries = append(queries, fmt.Sprintf("%s unless on (%s) vector(1)", parts[1], parts[2]))
		}
	}

	m, target := serve(t, sampleStatus)
	api := startPrometheus(t, target)
	deadline := time.Now().Add(2 * time.Minute)
	for _, query := range queries {
		query = expand.Replace(query)
		for !hasData(t, api, query) {
			if time.Now().After(deadline) {
				t.Fatalf("no data for %s", query)
			}
			countRestart(m) // A rate needs counts that move between scrapes.
			time.Sleep(100 * time.Millisecond)
		}
	}
}

// startPrometheus runs the installed server with the shipped alerts and returns its URL once it is ready.
func startPrometheus(t *testing.T, target string) string {
	t.Helper()
	dir := t.TempDir()
	alerts, err := filepath.Abs(monitoring + "alerts.yml")
	must(t, err)
	config := filepath.Join(dir, "prometheus.yml")
	must(t, os.WriteFile(config, fmt.Appendf(nil, `
global: {scrape_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: memkiller, static_configs: [{targets: [%q]}]}]
`, alerts, target), 0o600))

	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	addr := free.Addr().String()
	must(t, free.Close())

	cmd := exec.CommandContext(t.Context(), "prometheus", "--config.file="+config, "--storage.tsdb.path="+dir, "--web.listen-address="+addr)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	stderr, err := cmd.StderrPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })

	var log strings.Builder
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if strings.Contains(lines.Text(), "Server is ready") {
			return "http://" + addr
		}
		log.WriteString(lines.Text() + "\n")
	}
	t.Fatalf("Prometheus exited:\n%s", log.String())
	return ""
}

// hasData says whether the query gives a number, and fails the test if Prometheus refuses it.
func hasData(t *testing.T, api, query string) bool {
	t.Helper()
	_, body := get(t, api+"/api/v1/query?query="+url.QueryEscape(query))
	var answer struct {
		Status string
		Data   struct{ Result []struct{ Value [2]any } }
	}
	if err := json.Unmarshal([]byte(body), &answer); err != nil || answer.Status != "success" {
		t.Fatalf("%s: %s", query, body)
	}
	for _, sample := range answer.Data.Result {
		if sample.Value[1] != "NaN" {
			return true
		}
	}
	return false
}
