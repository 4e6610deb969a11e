package nsqd

import "testing"

// TestFormatV2 is [TestFormatV1] for the second format, which adds the catalog,
// the logs' epochs, and a message that only the write-ahead log still has.
func TestFormatV2(t *testing.T) { checkFixture(t, "testdata/v2", v2, "086e1aeba4285192") }

// v2 is all that testdata/v2 holds for its consumers.
const v2 = `
.. paused=true dead=false depth=1 staged=0
History paused=false dead=false depth=0 staged=0
  Reader paused=false
    0c99ae287d330589 "xxxxxxxxxxxx" (65536) at=946684801000000000 attempts=0 keys=[k]
    0c99ae287d33058a "last" (4) at=946684801000000000 attempts=0
archive paused=false dead=false depth=3 staged=0
events paused=false dead=false depth=0 staged=0
  copy paused=false
  europe paused=false
    5e5df087aac1628a "european" (8) at=946684801000000000 attempts=0 keys=[eu.paid]
expecting paused=false dead=false depth=0 staged=0
  c paused=false
harmed paused=false dead=false depth=0 staged=0
  c paused=false
    7c80a07281812f08 "before" (6) at=946684801000000000 attempts=0
    7c80a07281812f0a "after" (5) at=946684801000000000 attempts=0
imported paused=false dead=false depth=0 staged=0
  c paused=false
    1b5b06bd5de26e14 "from NSQ" (8) at=7 attempts=3
killed paused=false dead=false depth=0 staged=0
  c paused=false
    4d6360a2c1a9a0aa "in flight" (9) at=946684804500000000 attempts=1
    4d6360a2c1a9a0ab "ready" (5) at=946684804500000000 attempts=0
logged paused=false dead=false depth=0 staged=0
  c paused=false
    59c312c515bd0373 "copied" (6) at=946684804500000000 attempts=0
orders paused=false dead=false depth=0 staged=0
  billing paused=true
    15dee479bb671ec4 "tagged" (6) at=946684801000000000 attempts=0 keys=[k]
      millrace-corr: [7]
      millrace-reply-to: [replies]
      tenant: [acme]
    15dee479bb671ec5 "joined" (6) at=946684801000000000 attempts=0
    15dee479bb671ec6 "/wA=" (4) at=946684801000000000 attempts=0 keys=[binary]
    15dee479bb671ebe "straggler" (9) at=946684800000000000 attempts=1 due=2099-12-07
    15dee479bb671ec3 "deferred" (8) at=946684801000000000 attempts=0 due=2099-12-07
  mail paused=false
    15dee479bb671ec2 "redriven" (8) at=946684800000000000 attempts=0
    15dee479bb671ec5 "joined" (6) at=946684801000000000 attempts=0
    15dee479bb671ec6 "/wA=" (4) at=946684801000000000 attempts=0 keys=[binary]
    15dee479bb671ec3 "deferred" (8) at=946684801000000000 attempts=0 due=2099-12-07
orders.mail.dead paused=false dead=true depth=0 staged=0
  held paused=false
    1e8949a812926238 "dead" (4) at=946684800000000000 attempts=0
      millrace-attempts: [1]
      millrace-cause: [requeued]
      millrace-dead-at: [2000-01-01T00:00:00Z]
      millrace-origin-channel: [mail]
      millrace-origin-id: [15dee479bb671ec0]
      millrace-origin-topic: [orders]
payments paused=false dead=false depth=0 staged=2
  books paused=false
    086e1aeba4285194 "deduplicated" (12) at=946684801000000000 attempts=0
    374409bc862db3dd "late" (4) at=946684804600000000 attempts=0
provisional paused=false dead=false depth=0 staged=0
  c paused=false
    26f43318434c6ff0 "unsynced" (8) at=946684803000000000 attempts=0
`
