package rules

import (
	"context"
	"errors"
	"strconv"
	"strings"
)

// The policy index lists the policies that rules name, so that all rules of one key can be read
// with HMGET instead of a scan. lua/rules.lua maintains it.
const (
	policyIndexField     = "#policies"
	indexedSequenceField = "#indexed"
	maxPolicyIndexBytes  = 16384
)

func (h *hash) readPolicyIndex(ctx context.Context) (policies []string, isComplete bool, err error) {
	values, err := h.getFields(ctx, h.timeout, sequenceField, indexedSequenceField, policyIndexField)
	if err != nil {
		return nil, false, err
	}
	return strings.FieldsFunc(values[2], func(r rune) bool { return r == '\t' }), values[0] == values[1], nil
}

// writePolicyIndex replaces the index, unless the hash has changed since sequence.
func (h *hash) writePolicyIndex(ctx context.Context, sequence int64, policies []string) error {
	index, sequenceText := "\t"+strings.Join(append(policies, ""), "\t"), strconv.FormatInt(sequence, 10)
	if len(index) > maxPolicyIndexBytes {
		return nil
	}
	err := h.runScript(ctx, h.backgroundTimeout(),
		operation{action: actionRequire, field: sequenceField, value: sequenceText},
		operation{action: actionWrite, field: policyIndexField, value: index},
		operation{action: actionWrite, field: indexedSequenceField, value: sequenceText})
	if errors.Is(err, errConflict) {
		return nil
	}
	return err
}
