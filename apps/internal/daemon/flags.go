package daemon

import "github.com/millrace/millrace/pkg/cluster"

// GossipFlags defines the settings of a cluster's member.
func (p *Program) GossipFlags(g *cluster.Gossip) {
	s := p.Settings
	s.Strings(&g.Join, "join", "gossip `host:port` of any member of the cluster, this one included; turns gossip on")
	s.String(&g.Address, "gossip-address", "`host:port` to gossip on, over TCP and UDP; turns gossip on (default the TCP address, port + 1000)")
	s.String(&g.AdvertiseAddress, "gossip-advertise-address", "`host`, or host:port, at which other members reach this one, if not the gossip address")
	s.String(&g.ClusterName, "cluster-name", "`name` of the cluster; members with another name are ignored")
	s.String(&g.KeyFile, "gossip-key-file", "`path` of the keys that encrypt gossip, one a line, the first in use; read again on SIGHUP")
}

// AccessFlags defines the settings that say who may use the HTTP API.
func (p *Program) AccessFlags(tokenFile *string, open *bool) {
	p.Settings.String(tokenFile, "token-file", "`path` of the HTTP API's tokens, one NAME SCOPES TOKEN [topics=GLOBS] a line; read again on SIGHUP")
	p.Settings.Bool(open, "http-open", "without tokens, let other users and machines use the HTTP routes that NSQ does not have")
}
