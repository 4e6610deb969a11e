package op

// maxMerged is the size past which an Append gains nothing from sharing a write.
const maxMerged = 64 << 10

// EachMerged is [Each], but gives visit one Append, and so one write, in place of
// several that go on from one another. It says which op of src is the last in o.
func EachMerged(src []byte, visit func(last int, topic string, o Op) error) error {
	var (
		held      Op
		heldTopic string
		end       uint64 // of held, if that is an Append
		i         = -1
	)
	err := Each(src, func(topic string, o Op) (err error) {
		run, _ := held.(*Append)
		next, _ := o.(*Append)
		if run != nil && next != nil && topic == heldTopic && next.First == end && run.takes(next) {
			run.Entries[len(run.Entries)-1].Joined = false
			run.Entries = append(run.Entries, next.Entries...)
		} else {
			if held != nil {
				err = visit(i, heldTopic, held)
			}
			held, heldTopic = o, topic
		}
		if i++; next != nil {
			end = next.End()
		}
		return err
	})
	if err != nil || held == nil {
		return err
	}
	return visit(i, heldTopic, held)
}

// takes reports whether the entries of next have the same effect as part of o.
func (o *Append) takes(next *Append) bool {
	return len(o.Entries) > 0 && len(next.Entries) > 0 && next.Size() <= maxMerged &&
		!next.Seal && next.Log == o.Log && next.IDBase == o.IDBase && next.Release == o.Release
}
