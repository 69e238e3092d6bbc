package policy_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/config"
	"github.com/ratelimit/ratelimit/cmd/ratelimitd/internal/policy"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

const sample = `limits:
  - name: api
    match: {path: /api/*, method: [GET, post]}
    key: [user]
    count: 100
    period: 1m
    overrides:
      - {match: {plan: pro}, count: 1000}
      - {match: {ip: 10.0.0.0/8}, unlimited: true}
      - {match: {user: "bot-*"}, count: 0}
  - name: login
    match: {path: /a/login, host: Example.com}
    key: [ip, header.X-Tenant]
    algorithm: sliding_log
    count: 5
    period: 1d
    shadow: true
`

func parse(text string) (*policy.Policy, error) {
	return policy.Parse([]config.File{{Name: "p.yaml", Text: text}})
}

// claims describes the claims of a request given as "name=value name=value".
func claims(p *policy.Policy, request string) string {
	a := policy.Attributes{}
	for field := range strings.FieldsSeq(request) {
		name, value, _ := strings.Cut(field, "=")
		a.Set(name, value)
	}
	var described []string
	asked, _ := p.Request(a, policy.Costs{Rest: 1}, nil)
	for _, c := range append(asked.Claims, asked.Shadow...) {
		described = append(described, fmt.Sprintf("%s[%s]%d", c.Limit().Name(), c.Key(), c.Limit().Capacity()))
	}
	return strings.Join(described, " ")
}

func checkSample(t *testing.T, p *policy.Policy) {
	for request, want := range map[string]string{
		"path=/api/a/b method=get user=alice":                               "api[alice]100",
		"path=/api method=POST":                                             "api[]100",
		"path=/api/..%2Fz method=HEAD":                                      "api[]100",
		"path=/api/%2e%2e method=GET":                                       "api[]100",
		"path=/apix method=GET":                                             "",
		"path=/api/a method=PUT":                                            "",
		"path=/api/a":                                                       "",
		"path=/api/a method=GET user=a plan=pro ip=10.1.1.1":                "api[a]1000",
		"path=/api/a method=GET user=a ip=::ffff:10.1.1.1":                  "",
		"path=/api/a method=GET user=bot-1 ip=192.0.2.1":                    "api[bot-1]0",
		"path=/a/login host=example.com ip=192.0.2.1":                       "login[]5",
		"path=/a/login host=example.com ip=2001:db8::1 header.x-tenant=a|b": `login[2001:db8::/64|a\|b]5`,
	} {
		assert.Equal(t, want, claims(p, request), request)
	}
	for _, path := range []string{"/a//login", "/a/./login", "/a/%6cogin", "/a/login/", "/a/login?next=/", "/b/%2e%2e/a%2flogin", "/A/Login", "/a;x/login;y", "https://example.com/a/login"} {
		assert.Equal(t, "login[]5", claims(p, "host=EXAMPLE.com.:443 path="+path), path)
	}
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	require.NoError(t, err)
	for _, text := range []string{
		sample, utf16, "\uFEFF" + strings.ReplaceAll(sample, "\n", "\r\n\r\n"), "---\n" + sample + "---\n",
		strings.NewReplacer("count", "Count", "sliding_log", "SLIDING_LOG", "1d", "1D", "1000", "1_000", "100\n", "\"100\"\n", "[user]", "User", "true", "Yes").Replace(sample),
	} {
		files, err := config.Read(redistest.WriteFile(t, t.TempDir(), "p.yaml", text))
		require.NoError(t, err)
		p, err := policy.Parse(files)
		require.NoError(t, err)
		checkSample(t, p)
	}
}

func TestDotSegmentsAreNoWayIntoAnOverrideOrOutOfOne(t *testing.T) {
	p, err := parse("limits: [{name: l, count: 5, period: 1s, overrides: [{match: {path: /free/*}, unlimited: true}, {match: {path: /dear/*}, count: 1}]}]")
	require.NoError(t, err)
	for path, want := range map[string]string{"/free/a": "", "/free/A": "", "/api/..%2Ffree/a": "l[]5", "/free/../api": "l[]5", "/dear/..%2Fx": "l[]1"} {
		assert.Equal(t, want, claims(p, "path="+path), path)
	}
}

func TestMistakesNameFileLineAndField(t *testing.T) {
	for _, c := range [][3]string{
		{"count: 100", "cuont: 100", "p.yaml:5: cuont: unknown field"},
		{"    count: 100\n", "", "p.yaml:2: count: is required"},
		{"count: 100", "count:", "p.yaml:5: count: is required"},
		{"count: 100", "count: -1", "p.yaml:5: count: -1: must be from 0"},
		{"count: 100", "count: 1.000", "p.yaml:5: count: \"1.000\" is not"},
		{"count: 100", "count: 010", "p.yaml:5: count:"},
		{"count: 100", "count: 1\n    COUNT: 2", "count: is given twice"},
		{"count: 100", "count: 1\n    count: 2", "p.yaml:6: limits: mapping key \"count\" already defined"},
		{"period: 1m", "period: 60", "p.yaml:6: period: \"60\" is not a period"},
		{"period: 1m", "period: 1M", "p.yaml:6: period:"},
		{"period: 1m", "period: 400d", "p.yaml:6: period: 9600h0m0s: must be from 1ms to 366 days"},
		{"sliding_log", "gcra", "p.yaml:14: algorithm: \"gcra\": must be one of"},
		{"shadow: true", "burst: 3", "p.yaml:17: burst: 3: only buckets"},
		{"name: login", "name: api", "p.yaml:11: name: \"api\" is used twice"},
		{"10.0.0.0/8", "10.0.0.0/33", "p.yaml:9: ip:"},
		{"{path: /api/*, method: [GET, post]}\n", "\n      path: /api/*\n  ", "p.yaml:5: key: is indented under match"},
		{"/a/login", "/users/:id", "p.yaml:12: path:"},
		{"Example.com", "'https://example.com'", "p.yaml:12: host:"},
		{"plan: pro", "plan: !free ", "p.yaml:8: plan: YAML takes !free for a tag"},
		{"/api/*", "api/*", "p.yaml:3: path:"},
		{"[user]", "user, ip", "p.yaml:4: key:"},
		{", count: 1000", "", "p.yaml:8: count: is required"},
		{"unlimited: true", "unlimited: true, count: 1", "p.yaml:9: count: cannot be given with unlimited"},
		{"  - name: login", "---\nlimits:\n  - name: login", "p.yaml:11: a second YAML document"},
		{"    key: [user]", "\tkey: [user]", "p.yaml:4: found character that cannot start any token (there is a tab"},
		{sample, "# nothing\n", "p.yaml:1: the file is empty"},
		{sample, "limits:\n", "p.yaml:1: limits: is required"},
	} {
		_, err := parse(strings.Replace(sample, c[0], c[1], 1))
		assert.ErrorContains(t, err, c[2])
	}
}

func TestAFileThatIsTooLargeIsRefused(t *testing.T) {
	_, err := config.Read(redistest.WriteFile(t, t.TempDir(), "p.yaml", strings.Repeat("#", config.MaxSize+1)))
	require.ErrorContains(t, err, "larger than 8 MiB")
	_, err = parse("limits: [&l {name: a, count: 1, period: 1s, overrides: [&o {count: 1, match: {a: [" + strings.Repeat("x,", 2000) + "x]}}" + strings.Repeat(",*o", 2000) + "]}]")
	require.ErrorContains(t, err, "expands to more than")
}

func TestTheIndexFindsWhatAScanWould(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	word := func(letters string) (w string) {
		for range 1 + random.IntN(4) {
			w += string(letters[random.IntN(len(letters))])
		}
		return w
	}
	addr := func() netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, byte(random.IntN(256))}) }
	for range 100 {
		text := "limits:\n- {name: l, count: 999, period: 1s, overrides: ["
		var scans []func(x, y string, ip netip.Addr) bool
		for i := range 20 {
			px, py, network := word("abab*"), word("a*"), netip.PrefixFrom(addr(), 24+random.IntN(4))
			text += fmt.Sprintf("{count: %d, match: {x: %q, y: [%q, b], ip: %v}},", i+1, px, py, network)
			rx, ry := regexp.MustCompile("^"+strings.ReplaceAll(px, "*", ".*")+"$"), regexp.MustCompile("^("+strings.ReplaceAll(py, "*", ".*")+"|b)$")
			scans = append(scans, func(x, y string, ip netip.Addr) bool {
				return rx.MatchString(x) && ry.MatchString(y) && network.Contains(ip)
			})
		}
		p, err := parse(text + "]}")
		require.NoError(t, err)
		for range 100 {
			x, y, ip, want := word("ab"), word("ab"), addr(), 999
			for i, scan := range slices.Backward(scans) {
				if scan(x, y, ip) {
					want = i + 1
				}
			}
			require.Equal(t, fmt.Sprint("l[]", want), claims(p, fmt.Sprintf("x=%s y=%s ip=%v", x, y, ip)))
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample, "path=/api/x method=GET user=a")
	f.Add("limits: [&a {name: a, count: 1, period: 1s}, {<<: *a, name: b, match: {path: '*.png'}}]", "path=/a.png")
	f.Fuzz(func(t *testing.T, text, request string) {
		p, err := parse(text)
		if err != nil {
			require.Regexp(t, `^p\.yaml:\d+: `, err.Error())
			return
		}
		require.Equal(t, claims(p, request), claims(p, request))
	})
}
