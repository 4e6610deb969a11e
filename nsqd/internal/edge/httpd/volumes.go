package httpd

import (
	"net/http"

	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/replication"
)

// maxNodeName is room for a host name and a port.
const maxNodeName = 300

func (s *server) recoverVolume(w http.ResponseWriter, r *httpapi.Request) error {
	id, err := r.Required("volume")
	if err != nil {
		return err
	}
	var done replica.Recovered
	err = replica.ErrNoCopy
	if host := s.Broker.Replicas(); host != nil {
		done, err = host.Recover(replica.ID(id))
	}
	if err != nil {
		return refusal(err)
	}
	for _, node := range done.Others {
		s.OnGone(node)
	}
	return httpapi.JSON(w, replication.Recovery{Volume: string(done.Volume), Index: done.Index, LastHeard: done.LastHeard, Damaged: done.Damaged})
}

func (s *server) forgetNode(_ http.ResponseWriter, r *httpapi.Request) error {
	node, err := r.Required("node")
	if err != nil {
		return err
	}
	if node == "" || len(node) > maxNodeName {
		return r.Invalid("node", "want an identity or an address, as GET /volumes shows them")
	}
	if host := s.Broker.Replicas(); host != nil {
		host.Forget(node)
	}
	s.OnGone(node)
	return nil
}
