package protocol

// Limits that nsqd enforces, and that its clients keep to.
const (
	// MaxOptionsLength bounds the options of one publish, in unescaped bytes.
	MaxOptionsLength = 4096
	// MaxWeight is the most that a node may announce as its --weight.
	MaxWeight = 1_000_000
)
