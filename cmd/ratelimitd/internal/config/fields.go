package config

import (
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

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
	} else if err := n.yaml.Load(&values, yaml.WithUniqueKeys(!n.doc.lenient)); err != nil { // which also resolves "<<"
		n.failWith(err)
	}
	for _, written := range slices.Sorted(maps.Keys(values)) {
		name, value := strings.ToLower(written), n.child(written, new(values[written]))
		times := 0
		for i := 0; i < len(n.yaml.Content); i += 2 {
			if key := n.yaml.Content[i]; key.Value == written {
				value.line, times = key.Line, times+1
			}
		}
		if _, twice := f.values[name]; twice {
			value.Fail("is given twice")
		} else if times > 1 {
			value.doubt("the last counts", "is given twice")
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
