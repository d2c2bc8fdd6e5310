# An Alertmanager for the monitor's `alertmanager_url`. It needs version 0.28 or later, for Teams.
# Keep the receivers that you use, and check your copy with: amtool check-config alertmanager.yml

route:
  receiver: line
  group_by: [alertname, monitor]
  # The monitor lets even the briefest incident fire for a minute. With longer times here, such a one can go untold.
  group_wait: 10s
  group_interval: 30s
  repeat_interval: 4h
  routes:
    # The monitor itself is in trouble, which is for whoever runs it.
    - matchers: ['alertname="WoodMonitorProblem"']
      receiver: operators

receivers:
  - name: line
    slack_configs:
      - api_url_file: /etc/alertmanager/secrets/slack-url
        channel: "#line-4"
        send_resolved: true
        text: &summaries |-
          {{ range .Alerts }}{{ .Status }}: {{ .Annotations.summary }}
          {{ end }}
    msteamsv2_configs:
      - webhook_url_file: /etc/alertmanager/secrets/teams-url
        send_resolved: true
        text: *summaries

  - name: operators
    email_configs:
      - to: operators@example.org
        from: wood-monitor@example.org
        smarthost: smtp.example.org:587
        auth_username: wood-monitor
        auth_password_file: /etc/alertmanager/secrets/smtp-password
        send_resolved: true
