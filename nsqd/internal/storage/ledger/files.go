package ledger

// Files returns the names that the ledger has made in its topic's directory.
func (l *Ledger) Files() (names []string) {
	l.saving.Lock()
	defer l.saving.Unlock()
	if l.journal.Size() > 0 {
		names = append(names, JournalName)
	}
	if l.stage.Load() != nil {
		names = append(names, StagedName)
	}
	return names
}
