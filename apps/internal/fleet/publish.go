package fleet

import (
	"context"
	"encoding/binary"
	"net/url"
)

// Published is the outcome of a publish. Stock NSQ tells nothing.
type Published struct {
	IDs       []string `json:"ids"`
	Duplicate bool     `json:"duplicate"` // dedup kept something out
}

// Publish stores messages on one node, all or none. The topic may carry publish options.
func (c *Client) Publish(ctx context.Context, addr, topic string, bodies [][]byte, stock bool) (Published, error) {
	r := post("/pub", url.Values{"topic": {topic}, "ids": {"1"}})
	if r.body = bodies[0]; len(bodies) > 1 {
		r.path, r.body = "/mpub", binary.BigEndian.AppendUint32(nil, uint32(len(bodies)))
		r.query.Set("binary", "true")
		for _, body := range bodies {
			r.body = append(binary.BigEndian.AppendUint32(r.body, uint32(len(body))), body...)
		}
	}
	if stock {
		_, err := c.do(ctx, addr, r)
		return Published{IDs: []string{}}, err
	}
	return fetch[Published](ctx, c, addr, r)
}
