package cluster

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

const (
	// maxContacts and contactLifetime bound the remembered peers.
	maxContacts     = 1024
	contactLifetime = 72 * time.Hour
	// resaveEvery is how often a live peer is saved anew, lest it seem long
	// gone after a restart.
	resaveEvery = departedLifetime / 2
)

// A contact is where a peer was last seen.
type contact struct {
	Identity string    `json:"identity"`
	Address  string    `json:"address"`
	Seen     time.Time `json:"seen"`
}

// An addressBook is what a member knows of addresses, whether or not a live
// peer is at them.
type addressBook struct {
	contacts  map[string]contact // by identity; these are saved, and joined again
	replaced  map[string]string  // by identity, addresses that another member has taken over
	refusedBy map[string]bool    // addresses at which another cluster has answered
}

func newAddressBook() addressBook {
	return addressBook{contacts: map[string]contact{}, replaced: map[string]string{}, refusedBy: map[string]bool{}}
}

// add notes a contact, and reports whether the book is due to be saved.
func (b addressBook) add(c contact) (changed bool) {
	old, known := b.contacts[c.Identity]
	if !known && len(b.contacts) >= maxContacts {
		oldest := slices.MinFunc(b.all(), func(x, y contact) int { return x.Seen.Compare(y.Seen) })
		delete(b.contacts, oldest.Identity)
	}
	b.contacts[c.Identity] = c
	return old.Address != c.Address || !old.Seen.Truncate(resaveEvery).Equal(c.Seen.Truncate(resaveEvery))
}

func (b addressBook) all() []contact { return slices.Collect(maps.Values(b.contacts)) }

// lastAddress returns where an identity was last seen, or "".
func (b addressBook) lastAddress(identity string) string {
	return cmp.Or(b.contacts[identity].Address, b.replaced[identity])
}

func (b addressBook) expire(now time.Time) {
	maps.DeleteFunc(b.contacts, func(_ string, c contact) bool { return now.Sub(c.Seen) > contactLifetime })
}

// replace drops the former owners of an address from the contacts. It keeps
// just enough for [Member.Dial] to find that they have been replaced.
func (b addressBook) replace(address, owner string) {
	for identity, c := range b.contacts {
		if c.Address != address || identity == owner {
			continue
		}
		if len(b.replaced) >= maxContacts {
			clear(b.replaced)
		}
		b.replaced[identity] = address
		delete(b.contacts, identity)
	}
}

// noteRefusal notes that another cluster has answered at an address, unless a
// contact has been there: then it is that one daemon which has changed clusters.
func (b addressBook) noteRefusal(address string) {
	wasOurs := slices.ContainsFunc(b.all(), func(c contact) bool { return c.Address == address })
	if !wasOurs && len(b.refusedBy) < maxContacts {
		b.refusedBy[address] = true
	}
}
