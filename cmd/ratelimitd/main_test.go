package main

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/servicetest"
)

// The tests run this test binary as the program.
func TestMain(m *testing.M) {
	if os.Getenv("RATELIMIT_TEST_MAIN") != "" {
		main()
		return
	}
	servicetest.Program, servicetest.Env = os.Args[0], append(servicetest.Env, "RATELIMIT_TEST_MAIN=1")
	os.Exit(m.Run())
}

func run(t *testing.T, args ...string) (output string, ok bool) {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = append(append(os.Environ(), "RATELIMITD_LISTEN=127.0.0.1:0", "RATELIMITD_ADMIN_LISTEN=127.0.0.1:0"), servicetest.Env...)
	out, err := cmd.CombinedOutput()
	return string(out), err == nil
}

func TestWithNoFlagsItSaysWhatToTry(t *testing.T) {
	r := servicetest.Serve(t)
	assert.Equal(t, map[int]int{200: 5, 429: 1}, servicetest.Tally(6, func(int) int { return r.Allow(t, "alice").Status }))
	r.AwaitLog(t, "curl -i http://"+r.Addr+"/v1/allow")
}

func TestAMisnamedKeyOrDomainIsLoggedAndShown(t *testing.T) {
	r := servicetest.Serve(t, "--envoy-config", servicetest.EnvoyDir(t), "--policy", servicetest.PolicyFile(t, "{name: api, key: [customer], count: 2, period: 1d}, {name: all, count: 99, period: 1d}"))
	assert.Equal(t, map[int]int{200: 2, 429: 3}, servicetest.Tally(5, func(i int) int { return r.Allow(t, strconv.Itoa(i)).Status }))
	assert.Equal(t, 1, strings.Count(r.Output(), "customer, for the limit api"))
	assert.Regexp(t, `"name":"api"[^}]*"keyless":5},{"name":"all"[^}]*"keyless":0}`, servicetest.Fetch(t, r.Admin+"/v1/status", "").Body)

	servicetest.Fetch(t, r.Addr+"/json", `{"domain":"shpo","descriptors":[{"entries":[{"key":"user","value":"a"}]}]}`)
	r.AwaitLog(t, "domain=shpo")
}

func TestMistakesStopTheProgramAndShowNoPassword(t *testing.T) {
	good, bad := "../../deploy/policy.yaml", redistest.WriteFile(t, t.TempDir(), "bad.yaml", "limits:\n  - name: a\n    cuont: 1\n")
	for _, args := range [][]string{{"version"}, {"--version"}, {"check", good}} {
		_, ok := run(t, args...)
		assert.True(t, ok, args)
	}
	for _, c := range [][]string{
		{"bad.yaml:3: cuont", "check", good, bad},
		{"bad.yaml:3: cuont", "serve", "--policy", bad},
		{"no such file", "serve", "--policy", bad + "x"},
		{"unexpected argument", "serve", "redis://:s3cret@127.0.0.1"},
		{"--admin-token", "serve", "--admin-listen", ":0"},
		{"--redis is not", "serve", "--redis", "redis://:s3cret%@127.0.0.1"},
		{"--redis is not", "serve", "--redis", "redis://127.0.0.1:12/s3cret@127.0.0.1"},
		{"--redis is not", "serve", "--redis", "redis+sentinel://:s3cret@127.0.0.1"},
	} {
		out, ok := run(t, c[1:]...)
		assert.False(t, ok, c)
		assert.Contains(t, out, c[0])
		assert.NotContains(t, out, "s3cret")
	}
}

func TestAnEmptySecretDoesNotSwitchItsUseOff(t *testing.T) {
	for _, name := range []string{"RATELIMITD_REDIS", "RATELIMITD_TOKEN"} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, "\n")
			out, ok := run(t, "serve")
			assert.False(t, ok)
			assert.Contains(t, out, name+" is set but empty")
		})
	}
}
