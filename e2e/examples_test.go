package e2e

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

func TestEachExampleFileCompilesAlone(t *testing.T) {
	top, _ := filepath.Glob("../example*_test.go")
	below, _ := filepath.Glob("../*/example*_test.go")
	require.NotEmpty(t, top)
	for _, file := range append(top, below...) {
		if filepath.Base(file) == "examples_test.go" {
			continue
		}
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		out, err := exec.Command("go", "test", "-C", "..", "-vet=off", "-run", "^$", redistest.WriteFile(t, t.TempDir(), "copy_test.go", string(text))).CombinedOutput()
		assert.NoError(t, err, "%s: %s", file, out)
	}
}

func TestTheLibrarysFirstStepsPassAsTheyStand(t *testing.T) {
	page, err := os.ReadFile("../docs/start-library.md")
	require.NoError(t, err)
	program, tests, _ := strings.Cut(string(page), "\n## 2.")
	dir := t.TempDir()
	files := []string{redistest.WriteFile(t, dir, "main.go", block(program, "go")), redistest.WriteFile(t, dir, "main_test.go", block(tests, "go"))}
	out, err := exec.Command("go", append([]string{"test", "-C", "..", "-v"}, files...)...).CombinedOutput()
	require.NoError(t, err, string(out))
	assert.Equal(t, 2, strings.Count(string(out), "--- PASS"))
}

func TestEveryLinkInTheDocsLeadsSomewhere(t *testing.T) {
	pages, _ := filepath.Glob("../docs/*.md")
	for _, page := range append(pages, "../README.md", "../CHANGELOG.md") {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(string(text), -1) {
			target := filepath.Join(filepath.Dir(page), cmp.Or(link[1], filepath.Base(page)))
			if _, err := os.Stat(target); assert.NoError(t, err, page) && link[2] != "" {
				linked, _ := os.ReadFile(target)
				anchors := strings.NewReplacer(" ", "-", ",", "", "'", "", ":", "", "`", "").Replace(strings.ToLower(string(linked)))
				assert.True(t, strings.Contains(anchors, "#-"+link[2]+"\n"), "%s: %s", page, link[0])
			}
		}
	}
}
