# Prometheus rules for the file that `ncclguard watch --metrics` and `ncclguard run --report --metrics` keep.
#
# Several nodes may export one job, and may not agree. So an alert's labels name only the job, and its description
# looks up the rest. A file outlives its job, so every rule also asks when the file was written.
groups:
  - name: ncclguard
    rules:
      # The verdicts of the last 15 minutes, with a higher value for a surer one. `terminated` is no failure: it is
      # what preemption, a time limit and scancel look like.
      - record: ncclguard:verdict:weight
        expr: |
          (
              3 * ncclguard_verdict{kind!~"none|terminated", confidence="proved"}
            or 2 * ncclguard_verdict{kind!~"none|terminated", confidence="likely"}
            or 1 * ncclguard_verdict{kind!~"none|terminated"}
          )
          and on (instance, job_name) time() - ncclguard_refresh_timestamp_seconds < 15 * 60
          unless on (instance, job_name) time() - ncclguard_end_timestamp_seconds >= 15 * 60

      # It needs no `for`: a hang is confirmed only after NCCLGUARD_STALL seconds without progress.
      - alert: NcclguardJobHung
        expr: max by (job_name) (ncclguard_hung == 1 and time() - ncclguard_refresh_timestamp_seconds < 5 * 60)
        labels: {severity: critical}
        annotations:
          summary: Job {{ $labels.job_name }} hangs
          description: >-
            {{ range printf "topk(1, ncclguard:verdict:weight{job_name=%+q} and on (instance, job_name)
            ncclguard_hung == 1)" $labels.job_name | query }}{{ with .Labels }}{{ .kind }}
            {{- with .ranks }} on rank {{ . }}{{ end }}{{ with .node }} ({{ . }}){{ end }}
            {{- with .site }} at {{ . }}{{ end }}; action: {{ .action }}. {{ end }}{{ end -}}
            Run `ncclguard status` for more.

      # It ends 15 minutes after the job.
      - alert: NcclguardJobFailed
        expr: max by (job_name) (ncclguard:verdict:weight and on (instance, job_name) ncclguard_running == 0)
        labels: {severity: critical}
        annotations:
          summary: Job {{ $labels.job_name }} failed
          description: >-
            {{ range printf "topk(1, ncclguard:verdict:weight{job_name=%+q} and on (instance, job_name)
            ncclguard_running == 0)" $labels.job_name | query }}{{ with .Labels }}{{ .kind }}
            {{- with .ranks }} on rank {{ . }}{{ end }}{{ with .node }} ({{ . }}){{ end }}
            {{- with .site }} at {{ . }}{{ end }}; action: {{ .action }}. {{ end }}{{ end -}}
            Run `ncclguard report` for more.

      # It names the node, so that it can be routed to those who run it. It ends an hour after the job.
      - alert: NcclguardDrainNode
        expr: |
          max by (job_name, node) (
            ncclguard_verdict{action="drain"} == 1
            and on (instance, job_name) time() - ncclguard_refresh_timestamp_seconds < 60 * 60
            unless on (instance, job_name) time() - ncclguard_end_timestamp_seconds >= 60 * 60
          )
        labels: {severity: critical}
        annotations:
          summary: Drain {{ $labels.node }}
          description: >-
            {{ range printf "topk(1, ncclguard_verdict{action='drain', job_name=%+q, node=%+q})"
            $labels.job_name $labels.node | query }}{{ with .Labels }}{{ .kind }} ({{ .confidence }})
            {{- with .ranks }} on rank {{ . }}{{ end }} of job {{ .job_name }}. {{ end }}{{ end -}}
            Run `ncclguard report` for more.

      - record: ncclguard:straggler_lost_ratio:running
        expr: |
          ncclguard_straggler_lost_ratio
          and on (instance, job_name) (ncclguard_running == 1 and time() - ncclguard_refresh_timestamp_seconds < 5 * 60)

      - alert: NcclguardStraggler
        expr: max by (job_name) (ncclguard:straggler_lost_ratio:running) >= 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.job_name }} loses {{ $value | humanizePercentage }} of its time to a slow rank
          description: >-
            {{ range printf "max by (rank, node, on, action) (ncclguard:straggler_lost_ratio:running{job_name=%+q})"
            $labels.job_name | query | sortByLabel "rank" }}{{ with .Labels -}}
            Rank {{ .rank }} ({{ .node }}) is slow on the {{ .on }}; action: {{ .action }}. {{ end }}{{ end -}}
            Run `ncclguard report` for more.

      # The job's newest file says that it runs, and is old. It ends after an hour, since a watcher that was killed
      # with its job leaves such a file for good.
      - alert: NcclguardWatcherStale
        expr: |
          max by (job_name) (
            time() - topk by (job_name) (1, ncclguard_refresh_timestamp_seconds) >= 5 * 60 < 60 * 60
            and ncclguard_running == 1
          )
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.job_name }} is no longer watched
          description: >-
            {{ range printf "topk(1, ncclguard_refresh_timestamp_seconds{job_name=%+q})" $labels.job_name | query -}}
            Its metrics were last written on {{ .Labels.instance }}, {{ $value | humanizeDuration }} ago. {{ end -}}
            The watcher was killed, or cannot read the dossiers or write its file.
