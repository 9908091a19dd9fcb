# Runs at 02:30 in Paris, once a day, also on the days when the clocks change. To run it now:
#   kubectl create job now --from=cronjob/nightly
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
spec:
  schedule: "30 2 * * *"
  timeZone: Europe/Paris
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  jobTemplate:
    spec:
      template:
        metadata:
          annotations:
            # Simulated nodes run nothing, and end the pod with this code. Real ones ignore it.
            kelpie.dev/simulated-exit-code: "0"
        spec:
          restartPolicy: OnFailure
          containers:
            - name: main
              image: busybox:1.37
              command: [date]
