package replica

import "errors"

// Bodies returns the messages that this node's copy of a volume has of a topic.
func (h *Host) Bodies(id ID, topic string) (bodies []string, err error) {
	c, _ := h.seat(id).running()
	t := c.machine.store.Topic(topic)
	if t == nil {
		return nil, errors.New("the copy lacks the topic")
	}
	reader := t.Log().NewReader()
	defer reader.Release()
	for first, end := range t.Log().Ranges(0, t.End()) {
		for seq := first; seq < end; seq++ {
			m, err := reader.Get(seq)
			if err != nil {
				return nil, err
			}
			bodies = append(bodies, string(m.Body))
		}
	}
	return bodies, nil
}
