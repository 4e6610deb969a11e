package move

import (
	"math"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/delivery"
	"github.com/millrace/millrace/nsqd/internal/broker/queue"
)

func (m *Mover) transfers(messages []delivery.Lent) []broker.Transfer {
	all := make([]broker.Transfer, len(messages))
	for i, lent := range messages {
		tags := lent.Meta()
		all[i] = broker.Transfer{
			Body: lent.Body, Timestamp: lent.Timestamp, Attempts: lent.Attempts,
			Keys: tags.Keys, Headers: tags.Headers, Priority: tags.Priority,
		}
		if lent.Item.State == queue.Deferred {
			all[i].Due = m.source.Jobs.ToWall(lent.Item.Until)
		}
	}
	return all
}

// Export shows visit every unfinished message of the channel, a batch at a time.
func (m *Mover) Export(visit func([]broker.Transfer) error) error {
	for from := uint64(0); from < math.MaxUint64; {
		loan, err := m.channel.Lender().Unfinished(from, math.MaxUint64)
		if len(loan.Messages) > 0 {
			err = visit(m.transfers(loan.Messages))
		}
		if err != nil {
			return err
		}
		from = loan.Next
	}
	return nil
}
