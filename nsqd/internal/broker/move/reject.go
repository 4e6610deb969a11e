package move

import (
	"errors"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/delivery"
)

// Reject makes dead letters of the messages that o names by receipt or id,
// whatever attempts they have left, and returns how many were unfinished. The
// reason may be "". The letters are durable, but the channel's progress is not yet.
func (m *Mover) Reject(o broker.FinishOptions, reason string) (rejected int, err error) {
	m.passing.Lock() // so that a repeated call finds them finished
	defer m.passing.Unlock()
	defer m.source.Gate.pass()()
	seqs, err := m.channel.Receipts().Outstanding(o)
	slices.Sort(seqs)
	for seqs = slices.Compact(seqs); len(seqs) > 0 && err == nil; {
		var loan *delivery.Loan
		if loan, err = m.channel.Lender().Named(seqs); err != nil {
			break
		}
		letters := make([]broker.Publish, len(loan.Messages))
		for i, lent := range loan.Messages {
			if letters[i] = m.deadLetter(&lent.Message, causeRejected); reason != "" {
				letters[i].Moved.Headers[headerReason] = []string{reason}
			}
		}
		stored := 0
		for stored < len(letters) && err == nil {
			var n int
			n, err = m.storeDead(letters[stored:])
			stored += n
		}
		rejected, err = rejected+stored, errors.Join(err, loan.End(loan.Messages[:stored]))
		next, _ := slices.BinarySearch(seqs, loan.Next)
		seqs = seqs[next:]
	}
	return rejected, err
}
