package avro

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/avro"
)

// layout is the part of a writer's schema that reading a datum needs.
type layout struct {
	root *avro.SchemaNode
	// named has the definition of every full name that a node refers to.
	named map[string]*avro.SchemaNode
}

// parseLayout gives the library no defaults or logical types. They change no datum, and it refuses
// some that registries accept, such as a decimal with more scale than precision.
func parseLayout(schema string) (*layout, error) {
	var tree any
	if err := json.Unmarshal([]byte(schema), &tree); err != nil {
		return nil, fmt.Errorf("it is not JSON: %w", err)
	}
	text, err := json.Marshal(fullNames{}.strip(tree, ""))
	if err != nil {
		return nil, err
	}
	parsed, err := avro.Parse(string(text))
	if err != nil {
		return nil, err
	}
	l := &layout{root: parsed.Root(), named: map[string]*avro.SchemaNode{}}
	return l, l.link(l.root)
}

// link notes the definitions from node down, and checks that each reference follows its definition.
func (l *layout) link(node *avro.SchemaNode) error {
	var children []*avro.SchemaNode
	switch node.Type {
	case "record", "error", "enum", "fixed":
		l.named[qualify(node.Namespace, node.Name)] = node
		for i := range node.Fields {
			children = append(children, &node.Fields[i].Type)
		}
	case "union":
		for i := range node.Branches {
			children = append(children, &node.Branches[i])
		}
	case "array":
		children = append(children, node.Items)
	case "map":
		children = append(children, node.Values)
	default:
		if !isPrimitive(node.Type) && l.named[node.Type] == nil {
			return fmt.Errorf("unknown type %.100q", node.Type)
		}
	}
	for _, child := range children {
		if err := l.link(child); err != nil {
			return err
		}
	}
	return nil
}

func isPrimitive(name string) bool {
	return name == "null" || slices.Contains(primitiveNames[:], name)
}

func qualify(namespace, name string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return name
	}
	return namespace + "." + name
}

// fullNames maps the full names and aliases defined so far to the names that the library is given.
type fullNames map[string]string

// strip returns a schema's JSON with only the attributes that shape a datum, and its names in full.
// What is malformed stays so, for the library to refuse.
func (names fullNames) strip(schema any, namespace string) any {
	switch s := schema.(type) {
	case nil:
		return "null"
	case string:
		if name, ok := names[qualify(namespace, s)]; ok && !isPrimitive(s) {
			return name
		}
	case []any:
		for i, branch := range s {
			s[i] = names.strip(branch, namespace)
		}
	case map[string]any:
		return names.stripObject(s, namespace)
	}
	return schema
}

func (names fullNames) stripObject(s map[string]any, namespace string) any {
	kind := s["type"]
	switch kind {
	case nil:
		return map[string]any{}
	case "array":
		return names.stripMember(map[string]any{"type": kind}, s, "items", namespace)
	case "map":
		return names.stripMember(map[string]any{"type": kind}, s, "values", namespace)
	case "enum":
		name, _ := names.define(s, namespace)
		return map[string]any{"type": kind, "name": name, "symbols": s["symbols"]}
	case "fixed":
		name, _ := names.define(s, namespace)
		return map[string]any{"type": kind, "name": name, "size": s["size"]}
	case "record", "error":
		name, inner := names.define(s, namespace)
		fields, _ := s["fields"].([]any)
		for i := range fields {
			field, _ := fields[i].(map[string]any)
			kept := map[string]any{"name": field["name"]}
			if original, ok := field[originalName].(string); ok {
				kept[originalName] = original
			}
			fields[i] = names.stripMember(kept, field, "type", inner)
		}
		return map[string]any{"type": kind, "name": name, "fields": s["fields"]}
	}
	return names.strip(kind, namespace)
}

// stripMember adds to kept the schema that s has under key, if it has one.
func (names fullNames) stripMember(kept, s map[string]any, key, namespace string) map[string]any {
	if member, ok := s[key]; ok {
		kept[key] = names.strip(member, namespace)
	}
	return kept
}

// define notes a named type, and returns its name for the library and its namespace.
func (names fullNames) define(s map[string]any, enclosing string) (unique, namespace string) {
	name, _ := s["name"].(string)
	own, _ := s["namespace"].(string)
	full := strings.TrimPrefix(qualify(cmp.Or(own, enclosing), name), ".")
	namespace = full[:max(strings.LastIndexByte(full, '.'), 0)]
	// The prefix tells a reference to a type named "array" or "union" from an array or a union.
	unique = "type." + full
	names[full] = unique
	aliases, _ := s["aliases"].([]any)
	for _, alias := range aliases {
		names[qualify(namespace, fmt.Sprint(alias))] = unique
	}
	return unique, namespace
}
