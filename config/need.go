package config

// A Need is one input of a policy. A tool that has only part of a request, such as a line of an
// access log, uses it to find the policies that it can evaluate.
type Need struct {
	Source Source
	// Name is the header (in canonical form), query parameter, body field or function.
	Name string
	// IsProxyOnly marks a header that is read only from trusted_proxies.
	IsProxyOnly bool

	// Field is the policy's field, such as "key", and Text its value, such as "json:email", on Line.
	Field, Text string
	Line        int
}

// A Source is the part of a request or response that a [Need] is read from.
type Source uint8

// The sources. Any key falls back on the IP address, which is listed only where the file names it.
const (
	NeedsAddress Source = iota + 1 // the client's IP address
	NeedsRoute                     // the method and path
	NeedsHost                      // the host, for a pattern that has one
	NeedsHeader                    // a request header
	NeedsQuery                     // a query parameter
	NeedsBody                      // the request's body
	NeedsFunc                      // one of the program's [Funcs]
	NeedsStatus                    // the response's status, for a refund
	NeedsEnd                       // the end of the response, to release a concurrency slot
)

func (b *policyBuilder) addNeed(t term, source Source, name string) {
	b.needs = append(b.needs, Need{Source: source, Name: name, Field: b.FieldPath, Text: t.text, Line: t.node.Line})
}
