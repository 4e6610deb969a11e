package node

// Detach stops serving a volume until the next start, and leaves its files
// durable. What was in flight spends no attempt.
func (a *Adopted) Detach(id string) error {
	a.changing.Lock()
	defer a.changing.Unlock()
	return a.detachLocked(id)
}
