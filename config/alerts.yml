# Example alerting rules for Prometheus. They expect the daemon to be scraped as the job "netqueue".
# Choose the times by how long your links are usually down: being offline for a while is normal.
groups:
  - name: netqueue
    rules:
      - alert: NetqueueDown
        expr: up{job="netqueue"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "netqueued on {{ $labels.instance }} does not answer, so nothing is queued or delivered."

      - alert: NetqueueRefusesJobs
        expr: increase(netqueue_jobs_refused_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The queue on {{ $labels.instance }} is full, and has refused jobs."

      - alert: NetqueueStorageFails
        expr: netqueue_problems{kind=~"storage|loss"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The store on {{ $labels.instance }} has the problem {{ $labels.kind }}. Run netqueue doctor."

      - alert: NetqueueHasFailedJobs
        expr: netqueue_jobs{state="failed"} > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} jobs have failed on {{ $labels.instance }}. Run netqueue status."

      # These do not end by themselves when the link comes back.
      - alert: NetqueueNeedsAnOperator
        expr: netqueue_problems{kind=~"blocked_lane|login_needed|unknown_upstream|untrusted|low_disk|budget|dropped"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has the problem {{ $labels.kind }}. Run netqueue status for the cure."

      - alert: NetqueueBacklogIsOld
        expr: netqueue_destination_oldest_job_age_seconds > 6 * 3600
        labels: {severity: warning}
        annotations:
          summary: "A job for {{ $labels.origin }} has waited for {{ $value | humanizeDuration }}."

      - alert: NetqueueIsFillingUp
        expr: netqueue_storage_bytes / netqueue_storage_limit_bytes > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The queue on {{ $labels.instance }} has used {{ $value | humanizePercentage }} of max_size."
