package rules

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit/algorithms"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

// A Kind is the type of a rule. Its value is the last byte of the rule's field in Redis.
type Kind byte

// The kinds of rule.
const (
	Override Kind = 'o'
	Ban      Kind = 'b'
	// AutoBanRecord lists an automatic ban, whose state is stored with the client's counters.
	AutoBanRecord Kind = 'n'
)

var allKinds = [...]Kind{Override, Ban, AutoBanRecord}

// An ID identifies a rule. An empty Policy means all policies.
type ID struct {
	Kind   Kind
	Key    keyfuncs.Key
	Policy string
}

// A Rule is a ban, an override or the record of an automatic ban. Rules that a Set returns are
// shared and must not be modified. Policy, Tier and Note must not contain a tab.
type Rule struct {
	ID
	EndMillis int64 // Unix milliseconds on the clock of Set.Now; 0 if the rule is permanent

	Limit      algorithms.Limit
	Tier, Note string

	field string // ID.encodeField(), which is also the sort key of lists
}

const maxNoteBytes = 500

// ValidateNote checks the text of a Rule.Note.
func ValidateNote(note string) error {
	switch {
	case len(note) > maxNoteBytes:
		return fmt.Errorf("it has %d bytes, and the maximum is %d bytes", len(note), maxNoteBytes)
	case !utf8.ValidString(note) || strings.ContainsFunc(note, unicode.IsControl):
		return errors.New("it must be one line of UTF-8 text, without control characters")
	}
	return nil
}

func (r *Rule) isExpired(nowMillis int64) bool { return r.EndMillis != 0 && r.EndMillis <= nowMillis }

func (id ID) encodeField() string {
	return id.Key.String() + "\t" + id.Policy + "\t" + string(id.Kind)
}

// decodeField reports false for metadata, and for a field that this version cannot read.
func decodeField(field string) (ID, bool) {
	keyText, rest, _ := strings.Cut(field, "\t")
	policy, kind, _ := strings.Cut(rest, "\t")
	if len(kind) != 1 {
		return ID{}, false
	}
	key, err := keyfuncs.ParseKey(keyText)
	return ID{Kind(kind[0]), key, policy}, err == nil
}

// encodeBody returns the stored value without its first column, EndMillis.
func (r *Rule) encodeBody() string {
	limit := ""
	if r.Limit != (algorithms.Limit{}) {
		limit = r.Limit.String()
	}
	return limit + "\t" + r.Tier + "\t" + r.Note
}

func (r *Rule) encodeValue() string {
	return strconv.FormatInt(r.EndMillis, 10) + "\t" + r.encodeBody()
}

// A decoder decodes stored values. It memoizes limits, which are slow to parse and shared by many overrides.
type decoder map[string]algorithms.Limit

// decodeRule returns nil if value is empty or malformed.
func (limits decoder) decodeRule(id ID, field, value string) *Rule {
	endText, rest, _ := strings.Cut(value, "\t")
	limitText, rest, _ := strings.Cut(rest, "\t")
	tier, note, isComplete := strings.Cut(rest, "\t")
	if !isComplete {
		return nil
	}
	endMillis, err := strconv.ParseInt(endText, 10, 64)
	if err != nil {
		return nil
	}
	limit, found := limits[limitText]
	if !found && limitText != "" {
		if limit, err = algorithms.ParseLimit(limitText); err != nil {
			return nil
		}
		limits[limitText] = limit
	}
	return &Rule{ID: id, EndMillis: endMillis, Limit: limit, Tier: tier, Note: note, field: field}
}
