package httpapi

import "strconv"

// Access is a route's class, which decides who may call it:
//
//	class        nothing set  TCP AUTH               token file
//	Open         anyone       anyone                 anyone
//	NSQPublish   anyone       anyone                 publish
//	NSQAdmin     anyone       anyone                 admin
//	Publish      local        secret that publishes  publish
//	Consume      local        secret that subscribes consume
//	Browse       local        admin token            consume
//	Admin        local        admin token            admin
//	PolicyAdmin  local        admin token            admin
//
// The admin scope includes the other two. With both AUTH and a token file,
// either credential will do for Publish and Consume. See [Local] for who is
// local. "Anyone" leaves out other sites' pages, except in the class Open.
type Access uint8

// The access classes. The zero value is none of them.
const (
	Open        Access = iota + 1 // shows no body and changes nothing
	NSQPublish                    // NSQ's own publishing routes
	NSQAdmin                      // NSQ's own changes, config and profiles
	Publish                       // a new route that publishes and may show a body
	Consume                       // a new route that takes, settles or shows one channel's messages
	Browse                        // a new route that shows a whole topic's messages
	Admin                         // a new route that changes something
	PolicyAdmin                   // as Admin, but see [GuardOptions.GossipKey]
)

// A class holds the rules for one Access.
type class struct {
	name   string
	scope  scope // what a token must have
	stock  bool  // NSQ has it, so it is open unless there is a token file
	secret bool  // an AUTH secret may stand in for a token
	bodies bool  // its replies may hold message bodies
}

var classes = map[Access]class{
	Open:        {name: "Open"},
	NSQPublish:  {name: "NSQPublish", scope: scopePublish, stock: true},
	NSQAdmin:    {name: "NSQAdmin", scope: scopeAdmin, stock: true},
	Publish:     {name: "Publish", scope: scopePublish, secret: true, bodies: true},
	Consume:     {name: "Consume", scope: scopeConsume, secret: true, bodies: true},
	Browse:      {name: "Browse", scope: scopeConsume, bodies: true},
	Admin:       {name: "Admin", scope: scopeAdmin},
	PolicyAdmin: {name: "PolicyAdmin", scope: scopeAdmin},
}

// String returns the name of the constant.
func (a Access) String() string {
	if c, known := classes[a]; known {
		return c.name
	}
	return "Access(" + strconv.Itoa(int(a)) + ")"
}
