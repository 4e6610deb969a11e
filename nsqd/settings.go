package nsqd

import (
	"encoding/json"
	"errors"
	"reflect"

	"github.com/millrace/millrace/pkg/httpapi"
)

// settings returns what /config shows: every option under its key.
func (d *Daemon) settings() map[string]httpapi.Setting {
	settings := make(map[string]httpapi.Setting)
	show := func(key string, value any) {
		settings[key] = httpapi.Setting{Get: func() any { return value }}
	}
	for key, value := range d.o.Reported {
		show(key, value)
	}
	for field, value := range reflect.ValueOf(d.o).Fields() {
		if key := field.Tag.Get("key"); key != "" {
			show(key, value.Interface())
		}
	}
	gossip := d.o.Gossip
	show("join", gossip.Join)
	show("gossip_address", gossip.Address)
	show("gossip_advertise_address", gossip.AdvertiseAddress)
	show("gossip_key_file", gossip.KeyFile)
	show("cluster_name", gossip.ClusterName)

	settings["nsqlookupd_tcp_addresses"] = httpapi.Setting{
		Get: func() any { return d.registry.Lookupds() },
		Set: d.setLookupds,
	}
	if d.o.LogLevel != nil {
		settings["log_level"] = httpapi.LogLevelSetting(d.o.LogLevel)
	}
	return settings
}

func (d *Daemon) setLookupds(value []byte) error {
	var addresses []string
	if json.Unmarshal(value, &addresses) != nil {
		return errors.New(`want a JSON array of addresses, such as ["10.0.0.1:4160"]`)
	}
	return d.registry.SetLookupds(addresses)
}
