package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/servicetest"
)

// prometheus is a real one, with the rules in deploy.
type prometheus struct {
	*testing.T
	addr string
}

func startPrometheus(t *testing.T, target string) prometheus {
	rules, err := filepath.Abs("../deploy/alerts.yaml")
	require.NoError(t, err)
	dir, addr := t.TempDir(), redistest.FreeAddr(t)
	config := fmt.Sprintf(`{global: {scrape_interval: 500ms, evaluation_interval: 500ms}, rule_files: [%q],
		scrape_configs: [{job_name: limits, static_configs: [{targets: [%q], labels: {namespace: edge}}]}]}`, rules, target)
	redistest.StartProcess(t, addr, nil, redistest.Program(t, "prometheus"),
		"--web.listen-address", addr, "--storage.tsdb.path", dir, "--config.file", redistest.WriteFile(t, dir, "prometheus.yaml", config))
	return prometheus{t, addr}
}

// await waits until a query has a result that is a number.
func (p prometheus) await(query string) {
	p.Helper()
	require.EventuallyWithT(p, func(c *assert.CollectT) {
		assert.Regexp(c, `"value":\[[\d.]+,"\d`, servicetest.Fetch(p.T, p.addr+"/api/v1/query?query="+url.QueryEscape(query), "").Body)
	}, redistest.Patience, 100*time.Millisecond, query)
}

func alert(name string) string { return `ALERTS{alertname="` + name + `"}` }

// dashboardQueries returns the panels' and the variables', as Grafana would send them with everything selected.
func dashboardQueries(t *testing.T) (queries []string) {
	text, err := os.ReadFile("../deploy/grafana.json")
	require.NoError(t, err)
	var dashboard struct {
		Templating struct{ List []struct{ Query string } }
		Panels     []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(strings.NewReplacer("$job", ".*", "$namespace", ".*", "$limit", ".*", "$__rate_interval", "1m").Replace(string(text))), &dashboard))
	for _, variable := range dashboard.Templating.List[1:] {
		queries = append(queries, regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).ReplaceAllString(variable.Query, `count by ($2) ($1) unless on ($2) vector(0)`))
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	require.NotEmpty(t, queries)
	return queries
}

func TestEveryAlertAndPanelWorksOnARealPrometheus(t *testing.T) {
	relay, metrics := redistest.StartRelay(t, redistest.Start(t).Addr), redistest.FreeAddr(t)
	file := servicetest.PolicyFile(t, "{name: api, key: [user], count: 5, period: 1s}, {name: trial, key: [user], count: 1, period: 1s, shadow: true}")
	r := servicetest.Serve(t, "--policy", file, "--redis", "redis://"+relay.Addr, "--redis-timeout", "3s", "--fallback", "deny_all", "--admin-token", "s3cret", "--metrics-listen", metrics)
	servicetest.Fetch(t, metrics+"/v1/reset", `{"limit":"api","key":"alice"}`)
	assert.NotContains(t, r.Output(), "reset a key", "what needs no token resets nothing")
	p := startPrometheus(t, metrics)

	var traffic sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer traffic.Wait()
	defer stop()
	traffic.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			r.Allow(t, "alice")
		}
	})
	p.await(`rate(ratelimit_decisions_total{outcome="denied"}[1m]) > 0`)
	p.await(`absent(ALERTS{alertname!="RateLimitSlow"})`) // which a noisy machine may raise

	relay.Delay.Store(int64(80 * time.Millisecond))
	p.await(alert("RateLimitSlow"))
	relay.Down.Store(true)
	require.NoError(t, os.WriteFile(file, []byte("limits: [broken"), 0o600))
	for _, name := range []string{"RateLimitFallbackLasting", "RateLimitRedisLate", "RateLimitRefusing", "RateLimitReloadFailed"} {
		p.await(alert(name))
	}
	for _, query := range dashboardQueries(t) {
		p.await(query)
	}
	stop()
	traffic.Wait()
	require.NoError(t, r.Process.Process.Kill())
	p.await(alert("RateLimitGone"))
	p.await(`count(count by (alertname) (last_over_time(ALERTS[5m]))) == ` + fmt.Sprint(strings.Count(servicetest.Fetch(t, p.addr+"/api/v1/rules", "").Body, `"type":"alerting"`)))
}
