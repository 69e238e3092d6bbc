package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	maxFields = 256
	// maxNodes bounds what aliases can expand a small file to.
	maxNodes = 2_000_000
)

// Node is a value in a YAML file, which knows its field and line. The first problem with
// any of a file's nodes is kept for [Node.Err], and from then on they all seem absent, so
// a parser needs no check after each step.
type Node struct {
	doc   *document
	yaml  *yaml.Node // nil if the field is absent
	field string
	line  int
}

type document struct {
	File
	nodes int
	err   error
}

var syntaxError = regexp.MustCompile(`(?s)^yaml: (?:unmarshal errors:\s*)?line (\d+): (.*)`)

// Parse returns the top of a file.
func Parse(file File) Node {
	root := Node{doc: &document{File: file}, line: 1}
	for decoder := yaml.NewDecoder(strings.NewReader(file.Text)); root.Err() == nil; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			if !root.Present() {
				root.Fail("the file is empty")
			}
			return root
		case err != nil:
			root.failWith(err)
		case doc.Content[0].ShortTag() == "!!null":
		case root.Present():
			root.child("", &doc).Fail("a second YAML document starts here, and a file holds only one")
		default:
			root = root.child("", doc.Content[0])
		}
	}
	return root
}

// Err returns the first problem in the file, as "file:line: field: problem".
func (n Node) Err() error { return n.doc.err }

// Fail records a problem with n.
func (n Node) Fail(format string, args ...any) {
	if n.field != "" {
		format, args = "%s: "+format, append([]any{n.field}, args...)
	}
	n.doc.err = cmp.Or(n.doc.err, fmt.Errorf("%s:%d: %s", n.doc.Name, n.line, fmt.Sprintf(format, args...)))
}

func (n Node) failWith(err error) {
	problem := err.Error()
	if found := syntaxError.FindStringSubmatch(problem); found != nil {
		n.line, _ = strconv.Atoi(found[1])
		problem = found[2]
	}
	// These two causes cannot be seen in an editor.
	if lines := strings.Split(n.doc.Text, "\n"); n.line >= 1 && n.line <= len(lines) {
		near := strings.Join(lines[max(n.line-2, 0):min(n.line+1, len(lines))], "\n")
		if strings.Contains(near, "\t") || strings.Contains(near, "\u00a0") {
			problem += " (there is a tab or a no-break space near here; YAML needs plain spaces)"
		}
	}
	n.Fail("%s", strings.TrimPrefix(problem, "yaml: "))
}

func (n Node) child(field string, y *yaml.Node) Node {
	c := Node{doc: n.doc, yaml: cmp.Or(y.Alias, y), field: field, line: y.Line}
	if n.doc.nodes++; n.doc.nodes > maxNodes {
		c.Fail("the file expands to more than %d values", maxNodes)
	}
	if strings.HasPrefix(y.Tag, "!") && !strings.HasPrefix(y.Tag, "!!") {
		c.Fail("YAML takes %s for a tag; put it in quotes if it is a value", y.Tag)
	}
	return c
}

// IsIndented reports whether n is written as indented lines, and not in brackets.
func (n Node) IsIndented() bool { return n.Present() && n.yaml.Style&yaml.FlowStyle == 0 }

// Present reports whether n was given a value.
func (n Node) Present() bool {
	return n.yaml != nil && n.doc.err == nil && n.yaml.ShortTag() != "!!null"
}

// Blank reports whether n's field is there with nothing after it.
func (n Node) Blank() bool { return n.yaml != nil && !n.Present() }

func (n Node) is(kind yaml.Kind, description string) bool {
	if n.Present() && n.yaml.Kind != kind {
		n.Fail("must be %s", description)
	}
	return n.Present()
}

// Fields is a mapping's values, by their names in lower case.
type Fields struct {
	owner  Node
	values map[string]Node
}

// Fields reads a mapping. If known names are given, any other is a problem.
func (n Node) Fields(known ...string) Fields {
	f := Fields{n, map[string]Node{}}
	if !n.is(yaml.MappingNode, "a mapping of fields") {
		return f
	}
	var values map[string]yaml.Node
	if len(n.yaml.Content) > 2*maxFields {
		n.Fail("has more than %d fields", maxFields)
	} else if err := n.yaml.Decode(&values); err != nil { // which also resolves "<<"
		n.failWith(err)
	}
	for _, written := range slices.Sorted(maps.Keys(values)) {
		name, value := strings.ToLower(written), n.child(written, new(values[written]))
		for i := 0; i < len(n.yaml.Content); i += 2 {
			if key := n.yaml.Content[i]; key.Value == written {
				value.line = key.Line
			}
		}
		if _, twice := f.values[name]; twice {
			value.Fail("is given twice")
		} else if known != nil && !slices.Contains(known, name) {
			value.Fail("unknown field; the fields here are %s", strings.Join(known, ", "))
		}
		f.values[name] = value
	}
	return f
}

// Get returns a field, which may be absent.
func (f Fields) Get(name string) Node {
	if n, ok := f.values[name]; ok {
		return n
	}
	return Node{doc: f.owner.doc, field: name, line: f.owner.line}
}

// Need returns a field that must have a value.
func (f Fields) Need(name string) Node {
	n := f.Get(name)
	if !n.Present() || n.yaml.Kind == yaml.ScalarNode && n.yaml.Value == "" {
		n.Fail("is required")
	}
	return n
}

// Names returns the fields' names, sorted.
func (f Fields) Names() []string { return slices.Sorted(maps.Keys(f.values)) }

// Items reads a list. Anything else is a list of one.
func (n Node) Items() (items []Node) {
	if n.Present() && n.yaml.Kind != yaml.SequenceNode {
		return []Node{n}
	}
	for i := 0; n.Present() && i < len(n.yaml.Content); i++ {
		if items = append(items, n.child(n.field, n.yaml.Content[i])); items[i].Blank() {
			items[i].Fail("has an empty item")
		}
	}
	return items
}

// Text reads a single value as it was written.
func (n Node) Text() string {
	if !n.is(yaml.ScalarNode, "a single value") {
		return ""
	}
	return n.yaml.Value
}

var wholeNumber = regexp.MustCompile(`^[-+]?(0|[1-9][\d_]*)(\.0|(\.\d+)?[eE]\+?\d+)?$`)

// Int reads a whole number, such as 1000, 1_000 or 1e3. It refuses 010 and 1.000, which have two readings.
func (n Node) Int() int64 {
	text := strings.TrimSpace(n.Text())
	v, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	if n.Present() && (err != nil || !wholeNumber.MatchString(text) || v != math.Trunc(v) || math.Abs(v) > 1<<53) {
		n.Fail("%q is not a plain whole number, such as 1000", text)
		return 0
	}
	return int64(v)
}

// Bool reads true or false, or YAML's older words for them.
func (n Node) Bool() bool {
	text := strings.ToLower(strings.TrimSpace(n.Text()))
	yes := slices.Contains([]string{"true", "yes", "on", "y"}, text)
	if n.Present() && !yes && !slices.Contains([]string{"false", "no", "off", "n"}, text) {
		n.Fail("%q is not true or false", text)
	}
	return yes
}

// Map reads a mapping of anything, keeping the case of its names.
func (n Node) Map() (m map[string]any) {
	if n.Fields(); n.Present() {
		if err := n.yaml.Decode(&m); err != nil {
			n.failWith(err)
		}
	}
	return m
}
