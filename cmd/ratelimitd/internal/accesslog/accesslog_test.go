package accesslog

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

var (
	wanted = []string{"ip", "user", "method", "host", "path", "header.user-agent", "header.referer", "header.authorization"}
	noon   = time.Date(2026, time.October, 10, 12, 0, 0, 0, time.UTC)
)

func read(t *testing.T, texts ...string) (entries []*Entry, r *Reader) {
	var logs []Log
	for _, text := range texts {
		logs = append(logs, Log{"log", strings.NewReader(text)})
	}
	r, err := NewReader(logs, wanted, []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")})
	require.NoError(t, err)
	for {
		e, err := r.Next()
		if err != nil {
			require.ErrorIs(t, err, io.EOF)
			return entries, r
		}
		entries = append(entries, e)
	}
}

func attributesOf(e *Entry) string {
	var pairs []string
	for _, a := range e.Attributes {
		pairs = append(pairs, a.Name+"="+a.Value)
	}
	slices.Sort(pairs)
	return strings.Join(pairs, ", ")
}

// line is a request for /path, some seconds after noon.
func line(second int, path string) string {
	return fmt.Sprintf("192.0.2.1 - - [%s] \"GET /%s HTTP/1.1\" 200 5\n", noon.Add(time.Duration(second)*time.Second).Format(commonTime), path)
}

func pathsOf(entries []*Entry) (paths string) {
	for _, e := range entries {
		paths += e.Attributes[slices.IndexFunc(e.Attributes, func(a Attribute) bool { return a.Name == "path" })].Value
	}
	return paths
}

var samples = map[string]string{
	`192.0.2.1 - - [10/Oct/2026:14:00:00 +0200] "GET /a?b=c HTTP/1.0" 200 -`:                                     "ip=192.0.2.1, method=GET, path=/a?b=c",
	`2001:db8::1 - al ice [10/Oct/2026:12:00:00 +0000] "POST /a b HTTP/2.0" 429 5 "-" "curl/8" "198.51.100.1"`:   "header.user-agent=curl/8, ip=2001:db8::1, method=POST, path=/a b, user=al ice",
	`192.0.2.1 - - [10/Oct/2026:12:00:00 +0000] "GET /\x22q\x22 HTTP/1.1" 200 5 "http://r.example/" "say \"a\""`: `header.referer=http://r.example/, header.user-agent=say "a", ip=192.0.2.1, method=GET, path=/"q"`,
	`shop.example:443 192.0.2.1 - - [10/Oct/2026:12:00:00 +0000] "GET / HTTP/1.1" 200 5 "-" "-"`:                 "host=shop.example:443, ip=192.0.2.1, method=GET, path=/",
	`client.example - "" [10/Oct/2026:12:00:00 +0000] "GET /" 200 5`:                                             "ip=client.example, method=GET, path=/",

	`{"ts":1791633600.0,"logger":"http.log.access.log0","request":{"remote_ip":"10.0.0.1","client_ip":"192.0.2.1","method":"GET","host":"h","uri":"/a",` +
		`"headers":{"User-Agent":["curl/8"],"Authorization":["REDACTED"]}},"status":200}`: "header.user-agent=curl/8, host=h, ip=192.0.2.1, method=GET, path=/a",
	`{"ts":"2026-10-10T14:00:00.000+0200","request":{"remote_ip":"192.0.2.1","method":"GET","host":"h","uri":"/"},"user_id":"alice"}`: "host=h, ip=192.0.2.1, method=GET, path=/, user=alice",
	`{"time":"2026-10-10T12:00:00Z","outcome":"denied","attributes":{"user":"alice","path":"/50%?"},"cost":1,"limits":[]}`:            "path=/50%?, user=alice",
}

func TestEachFormat(t *testing.T) {
	for text, want := range samples {
		entries, r := read(t, text)
		require.Empty(t, r.Unreadable, text)
		require.Len(t, entries, 1)
		assert.Equal(t, want, attributesOf(entries[0]))
		assert.Equal(t, noon.UnixMicro(), entries[0].At, text)
		assert.EqualValues(t, 1, entries[0].Cost)
	}
}

func gzipped(t *testing.T, text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := io.WriteString(w, text)
	require.NoError(t, errors.Join(err, w.Close()))
	return packed.String()
}

func TestALogReadsTheSameHoweverItWasSaved(t *testing.T) {
	a, b := line(0, "a"), line(1, "b")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(a + b)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"CRLF": strings.ReplaceAll(a+b, "\n", "\r\n"), "BOMs": "\uFEFF" + a + "\uFEFF" + b, "UTF-16": wide, "blank lines": "\n" + a + " \n\n" + b,
		"no last newline": strings.TrimSpace(a + b), "gzip": gzipped(t, a+b), "joined gzips": gzipped(t, a) + gzipped(t, b),
	} {
		entries, r := read(t, text)
		assert.Equal(t, "/a/b", pathsOf(entries), name)
		assert.Empty(t, r.Unreadable, name)
	}
}

func TestACutGzipIsAnError(t *testing.T) {
	packed := gzipped(t, strings.Repeat(line(0, "a"), 100))
	r, err := NewReader([]Log{{"old.gz", strings.NewReader(packed[:len(packed)-12])}}, nil, nil)
	require.NoError(t, err)
	_, err = r.Next()
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.NotErrorIs(t, err, io.EOF)
	assert.ErrorContains(t, err, "old.gz:")
}

func TestLinesAndLogsArePutInOrder(t *testing.T) {
	entries, r := read(t, line(500, "f")+line(1000, "g"), line(3, "c")+line(1, "a")+line(40, "e")+line(2, "b"), line(4, "d"))
	assert.Equal(t, "/a/b/c/d/e/f/g", pathsOf(entries))
	assert.Zero(t, r.Late)

	entries, r = read(t, line(1000, "a")+line(2000, "b")+line(0, "late"))
	assert.Equal(t, "/a/late/b", pathsOf(entries))
	assert.Equal(t, entries[0].At, entries[1].At, "the clock never goes back")
	assert.EqualValues(t, 1, r.Late)
}

func TestOneLineWithAWrongDateMovesNoOther(t *testing.T) {
	entries, r := read(t, line(0, "a")+line(1e8, "future")+line(1, "b")+line(100, "c"))
	assert.Equal(t, "/a/b/c/future", pathsOf(entries))
	assert.Zero(t, r.Late)
}

func TestTheRequestsOfOneSecondAreSpreadOverIt(t *testing.T) {
	entries, _ := read(t, strings.Repeat(line(0, "a"), 4))
	for i, e := range entries {
		assert.Equal(t, noon.Add(time.Duration(i)*250*time.Millisecond).UnixMicro(), e.At)
	}
}

func TestEachLogIsSpreadOverTheWholeSecond(t *testing.T) {
	entries, _ := read(t, line(0, "a")+line(0, "c"), line(0, "b")+line(0, "d"))
	assert.Equal(t, "/a/b/c/d", pathsOf(entries))
	assert.Equal(t, entries[2].At, entries[3].At)
}

func TestOnlyATrustedProxyNamesTheClient(t *testing.T) {
	const rest = ` - - [10/Oct/2026:12:00:00 +0000] "GET /" 200 5 "-" "-"`
	for _, format := range []string{
		`PEER` + rest + ` "198.51.100.1, 203.0.113.1"`, `198.51.100.1, 203.0.113.1, PEER` + rest,
		`{"ts":1791633600,"request":{"remote_ip":"PEER","method":"GET","uri":"/","headers":{"X-Forwarded-For":["198.51.100.1, 203.0.113.1"]}}}`,
	} {
		for peer, want := range map[string][2]string{"10.1.0.1": {"203.0.113.1"}, "10.2.0.1": {"10.2.0.1", "10.2.0.1"}, "192.0.2.1": {"192.0.2.1"}} {
			entries, r := read(t, strings.Replace(format, "PEER", peer, 1))
			assert.Contains(t, entries[0].Attributes, Attribute{"ip", want[0]}, format)
			assert.Equal(t, want[1], r.UntrustedProxy)
		}
	}
}

func TestAnExampleShowsNoCredential(t *testing.T) {
	_, r := read(t, `192.0.2.1 - - [noon] "GET /a?token=s3cret HTTP/1.1" 200 5`)
	assert.NotContains(t, r.Unreadable[0].Examples[0], "s3cret")
}

func TestUnreadableLinesAreCountedAndShown(t *testing.T) {
	for text, cause := range map[string]error{
		"2026/10/10 12:00:00 [error] 7#7: oops":                           errUnknownFormat,
		`192.0.2.1 - - [2026-10-10] "GET / HTTP/1.1" 200 5`:               errTime,
		`192.0.2.1 - - [10/Oct/2026:12:00:00 +0000] "\x16\x03\x01" 400 5`: errRequest,
		`192.0.2.1 - - [10/Oct/2026:12:00:00 +0000] "GET /a`:              errCut,
		`192.0.2.1 - - [10/Oct/9026:12:00:00 +0000] "GET /" 200 5`:        errRange,
		strings.ReplaceAll(line(0, "x")+line(0, "y"), "\n", "\r"):         errLoneCR,
		"access.log.1:" + strings.TrimSpace(line(0, "x")):                 errUnknownFormat,
		`{"ts":1,"request":`: errJSON,
		`{"ts":1791633600,"logger":"tls","msg":"renewed"}`:   errNotAccess,
		`{"ts":"noon","request":{"method":"GET"}}`:           errJSONTime,
		`{"time":"2026-10-10T12:00:00Z","outcome":"denied"}`: errNoAttributes,
		strings.Repeat("x", 3*maxLine):                       errTooLong,
	} {
		entries, r := read(t, line(0, "a")+strings.Repeat(text+"\n", 5)+line(1, "b"))
		assert.Equal(t, "/a/b", pathsOf(entries))
		require.Len(t, r.Unreadable, 1)
		u := r.Unreadable[0]
		assert.Equal(t, cause.Error(), u.Cause)
		assert.EqualValues(t, 5, u.Lines)
		assert.Len(t, u.Examples, examplesPerCause)
		assert.Contains(t, u.Examples[0], "log:2: ")
	}
}

func FuzzRead(f *testing.F) {
	for text := range samples {
		f.Add(text + "\n" + line(0, "a"))
	}
	f.Fuzz(func(t *testing.T, text string) {
		text = "\n" + strings.ReplaceAll(text, "\uFEFF", "") // neither gzip nor UTF-16
		entries, r := read(t, text)
		accounted := int64(len(entries))
		for _, u := range r.Unreadable {
			accounted += u.Lines
		}
		lines := slices.DeleteFunc(strings.Split(text, "\n"), func(l string) bool { return strings.TrimSpace(l) == "" })
		assert.EqualValues(t, len(lines), accounted)
		assert.True(t, slices.IsSortedFunc(entries, func(a, b *Entry) int { return int(a.At - b.At) }))
	})
}
