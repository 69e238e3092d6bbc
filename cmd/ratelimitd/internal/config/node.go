package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

const (
	maxFields   = 256
	maxWarnings = 100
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
	lenient  bool
	nodes    int
	err      error
	warnings []string
}

// Parse returns the top of a file.
func Parse(file File) Node { return parse(&document{File: file}) }

// ParseLeniently is for another program's files. What is doubtful is read as that program reads it, with a warning.
func ParseLeniently(file File) Node { return parse(&document{File: file, lenient: true}) }

func parse(d *document) Node {
	root := Node{doc: d, line: 1}
	for decoder := yaml.NewDecoder(strings.NewReader(d.Text)); root.Err() == nil; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			if !root.Present() {
				root.Fail("the file is empty")
			}
			return root
		case err != nil && root.Present() && d.lenient:
			root.Warn("what follows the first YAML document is ignored")
			return root
		case err != nil:
			root.failWith(err)
		case doc.Content[0].ShortTag() == "!!null":
		case root.Present():
			root.child("", &doc).doubt("it is ignored", "a second YAML document starts here, and a file holds only one")
			return root
		default:
			root = root.child("", doc.Content[0])
		}
	}
	return root
}

// Err returns the first problem in the file, as "file:line: field: problem".
func (n Node) Err() error { return n.doc.err }

// Warnings returns what is odd about the file, in the same form.
func (n Node) Warnings() []string { return n.doc.warnings }

// Fail records a problem with n.
func (n Node) Fail(format string, args ...any) {
	n.doc.err = cmp.Or(n.doc.err, errors.New(n.describe(format, args...)))
}

// Warn records something that is probably a mistake, but does not keep the file from being used.
func (n Node) Warn(format string, args ...any) {
	if len(n.doc.warnings) < maxWarnings {
		n.doc.warnings = append(n.doc.warnings, n.describe(format, args...))
	}
}

// doubt is a problem, unless the file is read leniently. Then it is a warning, with what is done about it.
func (n Node) doubt(remedy, format string, args ...any) {
	if n.doc.lenient {
		n.Warn("%s; %s", fmt.Sprintf(format, args...), remedy)
	} else {
		n.Fail(format, args...)
	}
}

func (n Node) describe(format string, args ...any) string {
	place := fmt.Sprintf("%s:%d: ", n.doc.Name, n.line)
	if n.field != "" {
		place += n.field + ": "
	}
	return place + fmt.Sprintf(format, args...)
}

func (n Node) failWith(err error) {
	problem := err.Error()
	if found, ok := errors.AsType[*yaml.LoadError](err); ok {
		n.line, problem = cmp.Or(found.Mark.Line, n.line), found.Message
		if from := found.ContextMark.Line; from > 0 && from != n.line {
			problem += fmt.Sprintf(" (%s that starts on line %d)", found.ContextMsg, from)
		}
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
		c.doubt("it is ignored", "YAML takes %s for a tag; put it in quotes if it is a value", y.Tag)
	}
	return c
}

// IsIndented reports whether n is written as indented lines, and not in brackets.
func (n Node) IsIndented() bool { return n.Present() && n.yaml.Style&yaml.FlowStyle == 0 }

// IsMapping reports whether n has fields.
func (n Node) IsMapping() bool { return n.Present() && n.yaml.Kind == yaml.MappingNode }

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

// Int reads a whole number, such as 1000, 1_000 or 1e3. It doubts 010 and 1.000, which have two readings.
func (n Node) Int() int64 {
	const notPlain = "%q is not a plain whole number, such as 1000"
	text := strings.TrimSpace(n.Text())
	v, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	if n.Present() && (err != nil || !wholeNumber.MatchString(text) || v != math.Trunc(v) || math.Abs(v) > 1<<53) {
		var asYAML int64
		if n.yaml.Decode(&asYAML) != nil {
			n.Fail(notPlain, text)
		}
		n.doubt(fmt.Sprint("it is read as ", asYAML), notPlain, text)
		return asYAML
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
