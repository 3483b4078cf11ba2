package ledger

import "cmp"

// Destination tells one stream or queue from another. A part that is "" is unknown, and a file has only a Type.
type Destination struct {
	Type    string `json:"type,omitempty"`
	Region  string `json:"region,omitempty"`
	Account string `json:"account,omitempty"`
	Name    string `json:"name,omitempty"`
}

func (d Destination) String() string { return cmp.Or(d.Name, d.Type) }

// join returns all that the two know, and whether they can be one place.
func (d Destination) join(other Destination) (_ Destination, same bool) {
	fill := func(d, from Destination) Destination {
		return Destination{cmp.Or(d.Type, from.Type), cmp.Or(d.Region, from.Region), cmp.Or(d.Account, from.Account), cmp.Or(d.Name, from.Name)}
	}
	return fill(d, other), fill(d, other) == fill(other, d)
}
