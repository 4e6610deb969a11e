# Each test has a case that must fire, and a near miss that must not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="nsqd",instance="a"}', values: 1 0x5}
      - {series: 'up{job="nsqd",instance="restarted"}', values: 1 1 1 0 0 1}
      - {series: 'up{job="other",instance="c"}', values: 0x5}
      - {series: 'nsq_healthy{instance="a"}', values: 1 0x5}
      - {series: 'nsq_healthy{instance="b"}', values: 1x5}
    alert_rule_test:
      - alertname: NSQDaemonDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: nsqd, instance: a}
            exp_annotations: {summary: nsqd at a does not answer}
      - alertname: NSQNodeUnhealthy
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: The disk of a is full or failing}

  - interval: 1m
    input_series:
      - {series: 'nsq_free_bytes{instance="a"}', values: 200000-1000x70}
      - {series: 'nsq_free_bytes{instance="slow"}', values: 200000-100x70}
      - {series: 'nsq_draining{instance="a"}', values: 1x70}
      - {series: 'nsq_draining{instance="recent"}', values: 0x30 1x40}
      - {series: 'nsq_fsync_duration_seconds_bucket{instance="a",le="1"}', values: 0+90x70}
      - {series: 'nsq_fsync_duration_seconds_bucket{instance="a",le="2.5"}', values: 0+100x70}
      - {series: 'nsq_fsync_duration_seconds_bucket{instance="a",le="+Inf"}', values: 0+100x70}
      - {series: 'nsq_fsync_duration_seconds_bucket{instance="rare",le="1"}', values: 0+999x70}
      - {series: 'nsq_fsync_duration_seconds_bucket{instance="rare",le="2.5"}', values: 0+1000x70}
      - {series: 'nsq_fsync_duration_seconds_bucket{instance="rare",le="+Inf"}', values: 0+1000x70}
    alert_rule_test:
      - alertname: NSQDiskFilling
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: The disk of a will be full within four hours}
      - alertname: NSQDrainStuck
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: a has been draining for an hour}
      - alertname: NSQSlowFsync
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: One fsync in a hundred takes over a second on a}

  - name: damage found at start fires, for an hour
    interval: 1m
    input_series:
      - {series: 'nsq_topic_damaged_total{instance="a",topic="orders"}', values: 3x70}
      - {series: 'nsq_topic_damaged_total{instance="a",topic="sound"}', values: 0x70}
    alert_rule_test:
      - alertname: NSQDataDamaged
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, topic: orders}
            exp_annotations: {summary: a found damage in topic orders}
      - {alertname: NSQDataDamaged, eval_time: 65m, exp_alerts: []}

  - name: a daemon that stops, or has gossip off, is no split, but one that is cut off is
    interval: 1m
    input_series:
      - {series: 'nsq_gossip_enabled{instance="a"}', values: 1x20}
      - {series: 'nsq_gossip_enabled{instance="b"}', values: 1x20}
      - {series: 'nsq_gossip_enabled{instance="stopped"}', values: 1 stale}
      - {series: 'nsq_gossip_enabled{instance="off"}', values: 0x20}
      - {series: 'nsq_gossip_members{instance="off",state="alive"}', values: 1x20}
      - {series: 'nsq_gossip_members{instance="a",state="alive"}', values: 3 2x19}
      - {series: 'nsq_gossip_members{instance="a",state="lost"}', values: 0 1x19}
      - {series: 'nsq_gossip_members{instance="b",state="alive"}', values: 3 2x9 1x9}
    alert_rule_test:
      - {alertname: NSQClusterSplit, eval_time: 10m, exp_alerts: []}
      - alertname: NSQClusterSplit
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b, state: alive}
            exp_annotations: {summary: b gossips with fewer daemons than are running}

  - name: delays, pauses and dead topics are not problems
    interval: 1m
    input_series:
      - {series: 'nsq_channel_oldest_age_seconds{instance="a",topic="t",channel="held-up"}', values: 1000+60x20}
      - {series: 'nsq_channel_deferred{instance="a",topic="t",channel="held-up"}', values: 0x20}
      - {series: 'nsq_channel_depth{instance="a",topic="t",channel="held-up"}', values: 0x20}
      - {series: 'nsq_channel_clients{instance="a",topic="t",channel="held-up"}', values: 1x20}
      - {series: 'nsq_channel_oldest_age_seconds{instance="a",topic="t",channel="left"}', values: 1000+60x20}
      - {series: 'nsq_channel_deferred{instance="a",topic="t",channel="left"}', values: 5x20}
      - {series: 'nsq_channel_depth{instance="a",topic="t",channel="left"}', values: 9x20}
      - {series: 'nsq_channel_clients{instance="a",topic="t",channel="left"}', values: 0x20}
      - {series: 'nsq_channel_oldest_age_seconds{instance="a",topic="t",channel="delayed"}', values: 1000+60x20}
      - {series: 'nsq_channel_deferred{instance="a",topic="t",channel="delayed"}', values: 5x20}
      - {series: 'nsq_channel_depth{instance="a",topic="t",channel="delayed"}', values: 0x10 2x10}
      - {series: 'nsq_channel_clients{instance="a",topic="t",channel="delayed"}', values: 1x20}
      - {series: 'nsq_channel_oldest_age_seconds{instance="a",topic="t",channel="paused"}', values: 1000+60x20}
      - {series: 'nsq_channel_depth{instance="a",topic="t",channel="paused"}', values: 9x20}
      - {series: 'nsq_channel_clients{instance="a",topic="t",channel="paused"}', values: 0x20}
      - {series: 'nsq_channel_paused{instance="a",topic="t",channel="paused"}', values: 1x20}
      - {series: 'nsq_channel_oldest_age_seconds{instance="a",topic="t.c.dead",channel="held"}', values: 1000+60x20}
      - {series: 'nsq_channel_depth{instance="a",topic="t.c.dead",channel="held"}', values: 9x20}
      - {series: 'nsq_channel_clients{instance="a",topic="t.c.dead",channel="held"}', values: 0x20}
      - {series: 'nsq_topic_dead{instance="a",topic="t.c.dead"}', values: 1x20}
    alert_rule_test:
      - alertname: NSQChannelBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, topic: t, channel: held-up}
            exp_annotations: {summary: t/held-up has messages over 15 minutes old}
          - exp_labels: {severity: warning, topic: t, channel: left}
            exp_annotations: {summary: t/left has messages over 15 minutes old}
      - alertname: NSQChannelNoConsumer
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, topic: t, channel: left}
            exp_annotations: {summary: Nothing consumes t/left on a}

  - interval: 1m
    input_series:
      - {series: 'nsq_topic_depth{instance="a",topic="typo"}', values: 1+1x35}
      - {series: 'nsq_topic_channels{instance="a",topic="typo"}', values: 0x35}
      - {series: 'nsq_topic_depth{instance="a",topic="paused"}', values: 1+1x35}
      - {series: 'nsq_topic_channels{instance="a",topic="paused"}', values: 2x35}
      - {series: 'nsq_channel_dead_total{instance="a",topic="t",channel="new"}', values: 0x30 1x5}
      - {series: 'nsq_channel_dead_total{instance="a",topic="t",channel="old"}', values: 0 7x35}
      - {series: 'nsq_topic_dropped_total{instance="a",topic="aged"}', values: 0+1x35}
      - {series: 'nsq_topic_dropped_total{instance="a",topic="capped"}', values: 0x35}
      - {series: 'nsq_channel_dropped_total{instance="a",topic="capped",channel="c"}', values: 0+1x35}
      - {series: 'nsq_channel_dropped_total{instance="a",topic="t",channel="tail#ephemeral"}', values: 0+1x35}
    alert_rule_test:
      - alertname: NSQTopicNoChannel
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, topic: typo}
            exp_annotations: {summary: Topic typo has messages and no channel}
      - alertname: NSQDeadLetters
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, topic: t, channel: new}
            exp_annotations: {summary: t/new has new dead letters}
      - alertname: NSQMessagesDropped
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, topic: aged}
            exp_annotations: {summary: A limit is dropping messages of topic aged}
          - exp_labels: {severity: warning, topic: capped}
            exp_annotations: {summary: A limit is dropping messages of topic capped}

  - name: a series that first appears at 1 fires, for 15 minutes
    interval: 1m
    input_series:
      - {series: 'nsq_channel_dead_total{instance="a",topic="t",channel="first"}', values: _x30 1x30}
      - {series: 'nsq_channel_dead_total{instance="a",topic="t",channel="none"}', values: _x30 0x30}
      - {series: 'nsq_channel_dead_total{instance="a",topic="t",channel="unscraped"}', values: 7x5 _x22 7x30}
      - {series: 'nsq_topic_dropped_total{instance="a",topic="aged"}', values: _x30 1x30}
      - {series: 'nsq_channel_dropped_total{instance="a",topic="capped",channel="c"}', values: _x30 1x30}
      - {series: 'nsq_channel_dropped_total{instance="a",topic="t",channel="tail#ephemeral"}', values: _x30 1x30}
    alert_rule_test:
      - alertname: NSQDeadLetters
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, topic: t, channel: first}
            exp_annotations: {summary: t/first has new dead letters}
      - alertname: NSQMessagesDropped
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, topic: aged}
            exp_annotations: {summary: A limit is dropping messages of topic aged}
          - exp_labels: {severity: warning, topic: capped}
            exp_annotations: {summary: A limit is dropping messages of topic capped}
      - {alertname: NSQDeadLetters, eval_time: 50m, exp_alerts: []}
      - {alertname: NSQMessagesDropped, eval_time: 50m, exp_alerts: []}

  - name: refusals that last fire, and passing ones do not
    interval: 1m
    input_series:
      - {series: 'nsq_publishes_refused_total{instance="a",cause="topic_full"}', values: 0+5x15}
      - {series: 'nsq_publishes_refused_total{instance="a",cause="invalid"}', values: 0+5x15}
      - {series: 'nsq_publishes_refused_total{instance="a",cause="no_leader"}', values: 0x11 90x4}
      - {series: 'nsq_auth_failures_total{instance="a",protocol="tcp",cause="rejected"}', values: 0+1x15}
      - {series: 'nsq_auth_failures_total{instance="typo",protocol="http",cause="rejected"}', values: 0x10 1x5}
      - {series: 'nsq_auth_failures_total{instance="b",protocol="tcp",cause="unavailable"}', values: 0+1x15}
      - {series: 'nsq_tls_certificate_expiry_timestamp_seconds{instance="a"}', values: 1000000x15}
      - {series: 'nsq_tls_certificate_expiry_timestamp_seconds{instance="renewed"}', values: 1000000x5 9000000x10}
    alert_rule_test:
      - alertname: NSQPublishesRefused
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, cause: topic_full}
            exp_annotations: {summary: "a keeps refusing publishes: topic_full"}
      - alertname: NSQAuthFailures
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, protocol: tcp}
            exp_annotations: {summary: a keeps refusing credentials over tcp}
      - alertname: NSQAuthServersDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, instance: b}
            exp_annotations: {summary: No auth server answers b}
      - alertname: NSQCertificateExpiring
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: The certificate of a expires within 14 days}

  - name: a failover or a restart raises no alert, but a lasting lack does
    interval: 1m
    input_series:
      - {series: 'nsq_volume_serving{instance="a",volume="stuck"}', values: 0x70}
      - {series: 'nsq_volume_serving{instance="a",volume="moved"}', values: 1x9 0x60}
      - {series: 'nsq_volume_serving{instance="b",volume="moved"}', values: 0x10 1x59}
      - {series: 'nsq_volume_copies_in_step{instance="a",volume="short"}', values: 2x5 stale}
      - {series: 'nsq_volume_copies_in_step{instance="b",volume="short"}', values: _x5 2x60}
      - {series: 'nsq_volume_copies_in_step{instance="a",volume="mended"}', values: 3x4 2x6 3x60}
      - {series: 'nsq_volume_lag_entries{instance="a",volume="v",member="slow:4151"}', values: 5000x70}
      - {series: 'nsq_volume_lag_entries{instance="a",volume="v",member="busy:4151"}', values: 2x70}
      - {series: 'nsq_topic_unreplicated_depth{instance="a",topic="orders"}', values: 7x70}
      - {series: 'nsq_topic_unreplicated_depth{instance="a",topic="drained"}', values: 7x30 0x40}
    alert_rule_test:
      - alertname: NSQVolumeNoLeader
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, volume: stuck}
            exp_annotations: {summary: "Volume stuck has no leader, so its messages wait; run nsqctl volume list"}
      - alertname: NSQVolumeLacksCopies
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, volume: short}
            exp_annotations: {summary: Volume short has only 2 of 3 copies in step}
      - alertname: NSQVolumeCopyLags
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, volume: v, member: "slow:4151"}
            exp_annotations: {summary: "The copy of volume v on slow:4151 stays behind its leader"}
      - alertname: NSQUnreplicatedMessages
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, topic: orders}
            exp_annotations: {summary: Topic orders still has messages from before it was replicated}
