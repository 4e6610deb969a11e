// The fields of a policy: what each means, and how its value is typed. nsqadmin reads
// what was typed, as nsqctl does.

const text = (hint, example) => ({ hint, example });
const choice = (hint, ...options) => ({ hint, options });
const flag = hint => choice(hint, 'true', 'false');

export const policyFields = {
  topic: {
    retention: text('Keeps finished messages this long, for replay', '24h'),
    sync: choice('Whether OK waits for fsync. With none, each node’s --sync-every decides', 'none', 'fsync', 'write'),
    max_bytes: text('Caps its disk use on each node', '10GiB'),
    on_full: choice('What happens at that cap', 'reject', 'drop_oldest'),
    max_age: text('Drops even unfinished messages this old', '7d'),
    segment_age: text('Starts a new segment at least this often', '2h'),
    dedup_window: text('How long dedup ids are kept', '2m'),
    prepare_ttl: text('How long prepared messages are kept', '168h'),
    paused: flag('Pauses it on every node'),
    replicas: choice('Copies of each new message', '1', '3'),
    scope: choice('With cluster it is one queue, whichever node is used; that needs 3 replicas', 'node', 'cluster'),
  },
  channel: {
    max_attempts: text('Deliveries before a message is a dead letter', '5'),
    dead_topic: text('Where dead letters go', 'failed'),
    retry_backoff: text('First delay before a retry; it doubles', '1s'),
    msg_timeout: text('Time to finish, unless the client sets one', '90s'),
    rate: text('Caps deliveries per second on each node', '100'),
    max_depth: text('Drops the oldest beyond this depth', '1000000'),
    order: choice('One message at a time, or one for each key', 'none', 'strict', 'key'),
    fair: flag('Keys take turns, so that a flood of one delays no other'),
    delivery: choice('Whether a message may come again', 'at_least_once', 'at_most_once'),
    bind: text('Takes only messages with a matching key', 'eu.*, *.paid'),
    start: text('Where a new channel starts', 'oldest'),
    forward_to: text('Moves its messages into another topic', 'archive'),
    requeue_on_disconnect: flag('Requeues at once what a lost consumer held'),
    paused: flag('Pauses it on every node'),
  },
};

// written returns a field's value as it is typed. What would be read otherwise stays JSON.
export function written(name, value) {
  if (value === 'none' && ['bind', 'dead_topic', 'forward_to'].includes(name)) return '"none"';
  if (value === '' || value?.length === 0) return 'none';
  if (!Array.isArray(value)) return String(value ?? '');
  return value.some(item => /^none$|^["[\s]|,|\s$/.test(item)) ? JSON.stringify(value) : value.join(', ');
}
