# Example alerts. docs/monitoring.md has the scrape configuration and explains the metrics.
groups:
  - name: berth
    rules:
      - alert: BerthHasNoLeader
        expr: absent(berth_leader_info)
        for: 2m
        annotations:
          summary: No berth server answers. Mounts keep working, but nothing can move.
      - alert: BerthStoreIsFailing
        expr: berth_store_writable == 0
        for: 1m
        annotations:
          summary: The store takes no commits. Check the server's disk, or etcd's quota.
      - alert: BerthIsRecovering
        expr: berth_recovering == 1
        annotations:
          summary: The records went back in time. No volume is created until you run berth recover.
      - alert: BerthLeaderKeepsChanging
        expr: changes(berth_leader_epoch[15m]) > 3
        annotations:
          summary: The leader has changed or restarted more than three times in 15 minutes.
      - alert: BerthHostIsLost
        expr: berth_nodes{phase=~"lost|fencing"} > 0
        for: 2m
        annotations:
          summary: A silent host may be keeping volumes. See `berth node list`.
      - alert: BerthControllerIsDown
        expr: berth_controller_ready == 0
        for: 5m
        annotations:
          summary: The controller of {{ $labels.plugin }} is not ready.
      - alert: BerthDriverCallsFail
        expr: sum by (plugin, step) (rate(berth_csi_steps_total{code!="OK"}[5m])) > 0
        for: 15m
        annotations:
          summary: "{{ $labels.plugin }} keeps failing to {{ $labels.step }}. See `berth events`."
      # Leave this out if you run standbys, which wait for their volumes on purpose.
      - alert: BerthClaimWaitsLong
        expr: berth_claim_oldest_wait_seconds > 600
        annotations:
          summary: A workload has waited 10 minutes for a volume. `berth volume list` says why.
      - alert: BerthVolumeIsFillingUp
        expr: >
          berth_volume_used_bytes / berth_volume_size_bytes > 0.9
          or berth_volume_used_inodes / berth_volume_inodes > 0.9
        for: 10m
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.volume }} is over 90% full."
      - alert: BerthVolumeNeedsALook
        expr: berth_volume_abnormal or berth_volume_audit_finding
        for: 5m
        annotations:
          summary: See `berth volume status {{ $labels.volume }} --namespace {{ $labels.namespace }}`.
