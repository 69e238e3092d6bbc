package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/servicetest"
)

func TestAProxysOwnLogReplaysToTheDenialsThatHappened(t *testing.T) {
	const requests, perSecond = 600, 5
	limits := fmt.Sprintf(`
		{name: login, match: {path: /a/login, method: POST}, key: [ip], algorithm: sliding_log, count: 20, period: 1h},
		{name: search, match: {path: /search/*}, key: [ip], count: %d, period: 1s}`, perSecond)
	for _, proxy := range []string{"nginx", "caddy"} {
		t.Run(proxy, func(t *testing.T) {
			s, random := newSite(t, proxy, limits), rand.New(rand.NewPCG(1, 1))
			denied := map[string]int{}
			for i := range requests {
				if i%2 == 0 && s.login(i, "").Status == 429 {
					denied["login"]++
				} else if i%2 == 1 && s.status(fmt.Sprintf("/search/%d?q=%%22", i)) == 429 {
					denied["search"]++
				}
				time.Sleep(time.Duration(random.IntN(12)) * time.Millisecond)
			}
			log := filepath.Join(s.dir, "access.log")
			require.Eventually(t, func() bool {
				text, _ := os.ReadFile(log)
				return strings.Count(string(text), "\n") == requests
			}, redistest.Patience, 20*time.Millisecond)

			out, err := exec.Command(servicetest.Program, "replay", "--policy", s.policy, "--json", log).Output()
			require.NoError(t, err)
			var report struct {
				Requests, Unreadable int
				Limits               []struct{ Denied int }
			}
			require.NoError(t, json.Unmarshal(out, &report))
			t.Logf("denied %v, and in the replay %v", denied, report.Limits)
			assert.Equal(t, []int{requests, 0, 280, 280}, []int{report.Requests, report.Unreadable, denied["login"], report.Limits[0].Denied})
			assert.InDelta(t, denied["search"], report.Limits[1].Denied, 2*perSecond, "the first and the last time may each be a second out")
		})
	}
}
