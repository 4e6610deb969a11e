package protocol

import "fmt"

// A Priority says how soon a channel delivers a message, among those that wait.
// The zero value is [PriorityNormal].
type Priority int8

// The priorities.
const (
	PriorityLow Priority = iota - 1
	PriorityNormal
	PriorityHigh
)

// String returns the value of the publish option that gives p.
func (p Priority) String() string {
	switch p {
	case PriorityLow:
		return "low"
	case PriorityNormal:
		return "normal"
	case PriorityHigh:
		return "high"
	}
	return fmt.Sprintf("Priority(%d)", int8(p))
}

// ParsePriority undoes [Priority.String]. For any other text it returns
// PriorityNormal and false.
func ParsePriority(s string) (Priority, bool) {
	for p := PriorityLow; p <= PriorityHigh; p++ {
		if s == p.String() {
			return p, true
		}
	}
	return PriorityNormal, false
}
