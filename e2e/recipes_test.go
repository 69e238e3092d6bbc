package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/servicetest"
)

// block returns the first fenced block in some language.
func block(markdown, language string) string {
	found := regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(markdown)
	if found == nil {
		return ""
	}
	return found[1]
}

// avoidAnHoursEdge waits out the start of an hour, when a day or a month may begin somewhere.
func avoidAnHoursEdge() {
	if left := time.Until(time.Now().Truncate(time.Hour).Add(time.Hour)); left < 20*time.Second {
		time.Sleep(left)
	}
}

func TestRecipesRunAsTheyStand(t *testing.T) {
	page, err := os.ReadFile("../docs/recipes.md")
	require.NoError(t, err)
	sections := strings.Split(string(page), "\n## ")
	for _, recipe := range sections[1:] {
		if block(recipe, "yaml") == "" {
			continue
		}
		title, _, _ := strings.Cut(recipe, "\n")
		t.Run(title, func(t *testing.T) {
			redistest.Program(t, "curl")
			redistest.Program(t, "jq")
			r := servicetest.ServeOn(t, redistest.Start(t), "--policy", redistest.WriteFile(t, t.TempDir(), "policy.yaml", block(recipe, "yaml")))
			avoidAnHoursEdge()
			shell := exec.Command("sh", "-ec", block(sections[0], "sh")+block(recipe, "sh"))
			shell.Env = append(os.Environ(), "RATELIMITD="+r.Addr, "no_proxy=*")
			out, err := shell.CombinedOutput()
			require.NoError(t, err, string(out))
			assert.Equal(t, block(recipe, "text"), string(out))
		})
	}
}

func TestParallelGuessesGetFiveTries(t *testing.T) {
	redis, policy := redistest.Start(t), servicetest.PolicyFile(t, "{name: login, key: [user], algorithm: sliding_log, count: 5, period: 15m, ban: 1m, max_ban: 1h}")
	replicas := []*servicetest.Replica{servicetest.ServeOn(t, redis, "--policy", policy), servicetest.ServeOn(t, redis, "--policy", policy)}
	assert.Equal(t, map[int]int{200: 5, 429: 195}, servicetest.Tally(200, func(i int) int { return replicas[i%2].Allow(t, "alice").Status }))
	replicas[0].Await(t, "/metrics", `limit="login",outcome="banned"} 9`)
}

func TestAnOutageLeavesNoSlotStuck(t *testing.T) {
	redis := redistest.Start(t)
	args := []string{"--redis", "redis://" + redis.Addr, "--policy", servicetest.PolicyFile(t, `
		{name: streams, key: [user], algorithm: concurrency, count: 6, period: 1h},
		{name: tokens, key: [user], algorithm: sliding_log, count: 10000, period: 1h, cost: tokens}`)}
	a, b := servicetest.Serve(t, args...), servicetest.Serve(t, args...)
	open := func(r *servicetest.Replica) string {
		var answer struct{ Receipt string }
		resp := servicetest.Fetch(t, r.Addr+"/v1/allow", `{"attributes":{"user":"acme"},"costs":{"tokens":500}}`)
		require.Equal(t, http.StatusOK, resp.Status, resp.Body)
		require.NoError(t, json.Unmarshal([]byte(resp.Body), &answer))
		return `{"receipt":"` + answer.Receipt + `"`
	}
	a.Await(t, "/v1/status", `"replicas":2`)
	before := open(a)
	redis.Do("save")
	redis.Kill()
	for _, r := range []*servicetest.Replica{a, b} {
		r.Await(t, "/v1/status", `"degraded":true`)
	}
	for _, receipt := range []string{before, open(a), open(b)} {
		assert.Equal(t, http.StatusOK, servicetest.Fetch(t, a.Addr+"/v1/renew", receipt+"}").Status)
		assert.Equal(t, http.StatusOK, servicetest.Fetch(t, b.Addr+"/v1/settle", receipt+`,"costs":{"tokens":700}}`).Status)
	}
	redis.Start()
	assert.EventuallyWithT(t, func(collect *assert.CollectT) {
		usage := servicetest.Fetch(t, a.Addr+"/v1/usage", `{"attributes":{"user":"acme"}}`).Body
		assert.Regexp(collect, `"degraded":false.*"streams".*"used":0,.*"tokens".*"used":2100,`, usage)
	}, redistest.Patience, 50*time.Millisecond)
}

func TestTheClientsInOtherLanguagesRunAsTheyStand(t *testing.T) {
	page, err := os.ReadFile("../docs/start-service.md")
	require.NoError(t, err)
	for language, run := range map[string][]string{"python": {"python3", "-"}, "js": {"node", "--input-type=module"}} {
		t.Run(language, func(t *testing.T) {
			r := servicetest.Serve(t, "--policy", redistest.WriteFile(t, t.TempDir(), "policy.yaml", block(string(page), "yaml")))
			r.Allow(t, "alice")
			r.Allow(t, "alice")
			ask := func() (string, error) {
				client := exec.Command(redistest.Program(t, run[0]), run[1:]...)
				client.Stdin, client.Env = strings.NewReader(strings.ReplaceAll(block(string(page), language), "127.0.0.1:8080", r.Addr)), append(os.Environ(), "no_proxy=*")
				out, err := client.Output()
				return string(out), err
			}
			for _, want := range []string{`^go ahead\n$`, `^retry in \d{5} ms\n$`} {
				out, err := ask()
				require.NoError(t, err)
				assert.Regexp(t, want, out)
			}
		})
	}
}
