# Each rule's comment says what to do when it fires.
# After a change, run: promtool test rules alerts_test.yml
groups:
  - name: millrace-nodes
    rules:
      - alert: NSQDaemonDown
        # Do: Start it on the same data. Its messages wait until then.
        expr: up{job=~"nsqd|nsqlookupd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} does not answer"

      - alert: NSQNodeUnhealthy
        # Do: `GET /ready` says which; see "A full disk" in docs/operations.md.
        expr: nsq_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} is full or failing"

      - alert: NSQDiskFilling
        # Do: Find the channel with the most `nsq_channel_pinned_bytes`.
        expr: predict_linear(nsq_free_bytes[1h], 4 * 3600) < 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} will be full within four hours"

      - alert: NSQSlowFsync
        # Do: Check the volume's I/O limits.
        expr: histogram_quantile(0.99, rate(nsq_fsync_duration_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One fsync in a hundred takes over a second on {{ $labels.instance }}"

      # Not increase(), which would miss damage found at start, before the first scrape.
      - alert: NSQDataDamaged
        # Do: The log says what was lost. Check the disk, and see "Damage" in docs/operations.md.
        expr: nsq_topic_damaged_total > 0 unless nsq_topic_damaged_total == nsq_topic_damaged_total offset 1h
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} found damage in topic {{ $labels.topic }}"

      - alert: NSQDrainStuck
        # Do: `nsqctl drain` shows what blocks it.
        expr: nsq_draining == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been draining for an hour"

      - alert: NSQAwaitingPolicies
        # Do: `nsqctl doctor` says for whom. Start those nodes, or confirm the policies.
        expr: nsq_awaiting_policies == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} holds back forwarding, dead letters and some channels; run nsqctl doctor"

      - alert: NSQClusterSplit
        # Do: Check the gossip ports, key and cluster name; its log has the cause.
        expr: |
          nsq_gossip_members{state="alive"} < scalar(sum(nsq_gossip_enabled))
          and on (instance) nsq_gossip_enabled == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} gossips with fewer daemons than are running"

      # Not the causes that a client brings on itself, or that it meets by going to another node.
      - alert: NSQPublishesRefused
        # Do: The label `cause` says why. For `topic_full`, add consumers or raise `max_bytes`.
        expr: rate(nsq_publishes_refused_total{cause!~"invalid|no_route|leaving"}[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing publishes: {{ $labels.cause }}"

      - alert: NSQAuthFailures
        # Do: For TCP its log names the client; for HTTP, at `--log-level=debug`.
        expr: sum by (instance, protocol) (rate(nsq_auth_failures_total{cause!="unavailable"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing credentials over {{ $labels.protocol }}"

      - alert: NSQAuthServersDown
        # Do: Start one. The node's log has their errors.
        expr: sum by (instance) (rate(nsq_auth_failures_total{cause="unavailable"}[2m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No auth server answers {{ $labels.instance }}"

      - alert: NSQCertificateExpiring
        # Do: Replace it, as docs/security.md shows.
        expr: nsq_tls_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within 14 days"

  # Each volume's series move with its leader, so these leave out the instance.
  - name: millrace-volumes
    rules:
      - alert: NSQVolumeNoLeader
        # Do: Start its other nodes. If two are lost for good, `nsqctl volume recover`.
        expr: max by (volume) (nsq_volume_serving) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Volume {{ $labels.volume }} has no leader, so its messages wait; run nsqctl volume list"

      # Longer than --replace-after, since a volume then mends itself if it can.
      - alert: NSQVolumeLacksCopies
        # Do: `nsqctl volume list` says which. Bring that node back, or add one.
        expr: max by (volume) (nsq_volume_copies_in_step) < 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Volume {{ $labels.volume }} has only {{ $value }} of 3 copies in step"

      - alert: NSQVolumeCopyLags
        # Do: Check that node's disk and network.
        expr: max by (volume, member) (nsq_volume_lag_entries) > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The copy of volume {{ $labels.volume }} on {{ $labels.member }} stays behind its leader"

      - alert: NSQUnreplicatedMessages
        # Do: Consume them.
        expr: sum by (topic) (nsq_topic_unreplicated_depth) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Topic {{ $labels.topic }} still has messages from before it was replicated"

  # Dead topics hold old, unconsumed messages by design, so only NSQDeadLetters covers them.
  - name: millrace-queues
    rules:
      # A deferred message is old on purpose. Where there are any, this also
      # needs a backlog that never clears.
      - alert: NSQChannelBehind
        # Do: Add consumers, or find who holds it in nsqadmin.
        expr: |
          max by (topic, channel) (
            nsq_channel_oldest_age_seconds > 900
            and (nsq_channel_deferred == 0 or min_over_time(nsq_channel_depth[15m]) > 0)
            unless nsq_channel_paused == 1
            unless on (instance, topic) nsq_topic_dead == 1
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topic }}/{{ $labels.channel }} has messages over 15 minutes old"

      # For each node, since consumers must reach every one.
      - alert: NSQChannelNoConsumer
        # Do: Start one, or delete the channel.
        expr: |
          nsq_channel_depth > 0
          and nsq_channel_clients == 0
          unless nsq_channel_paused == 1
          unless on (instance, topic) nsq_topic_dead == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Nothing consumes {{ $labels.topic }}/{{ $labels.channel }} on {{ $labels.instance }}"

      - alert: NSQTopicNoChannel
        # Do: Look for a misspelled topic.
        expr: sum by (topic) (nsq_topic_depth > 0 and nsq_topic_channels == 0)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Topic {{ $labels.topic }} has messages and no channel"

      # A series begins with its topic or channel, so its first sample may be above 0, which
      # increase() misses. Here and below, a value other than that of 15 minutes ago counts too.
      - alert: NSQDeadLetters
        # Do: `nsqctl peek TOPIC/CHANNEL --dead`; mend the cause; `nsqctl redrive TOPIC/CHANNEL`.
        expr: |
          count by (topic, channel) (
            increase(nsq_channel_dead_total[15m]) > 0
            or (nsq_channel_dead_total > 0 unless nsq_channel_dead_total == last_over_time(nsq_channel_dead_total[1h] offset 15m))
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topic }}/{{ $labels.channel }} has new dead letters"

      - alert: NSQMessagesDropped
        # Do: Raise the limit, or add consumers.
        expr: |
          count by (topic) (
            increase(nsq_topic_dropped_total{topic!~".*#ephemeral"}[15m]) > 0
            or (nsq_topic_dropped_total{topic!~".*#ephemeral"} > 0
              unless nsq_topic_dropped_total == last_over_time(nsq_topic_dropped_total[1h] offset 15m))
            or increase(nsq_channel_dropped_total{topic!~".*#ephemeral", channel!~".*#ephemeral"}[15m]) > 0
            or (nsq_channel_dropped_total{topic!~".*#ephemeral", channel!~".*#ephemeral"} > 0
              unless nsq_channel_dropped_total == last_over_time(nsq_channel_dropped_total[1h] offset 15m))
          )
        labels: {severity: warning}
        annotations:
          summary: "A limit is dropping messages of topic {{ $labels.topic }}"
