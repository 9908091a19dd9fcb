# Four numbered pieces of work, two at a time. Exit code 42 fails the Job at once; other failures are retried.
apiVersion: batch/v1
kind: Job
metadata:
  name: pieces
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 2
  backoffLimit: 3
  ttlSecondsAfterFinished: 3600
  podFailurePolicy:
    rules:
      - action: FailJob
        onExitCodes: {operator: In, values: [42]}
  template:
    metadata:
      annotations:
        # Simulated nodes run nothing, and end the pod with this code. Real ones ignore it.
        kelpie.dev/simulated-exit-code: "0"
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sh, -c, 'echo "piece $JOB_COMPLETION_INDEX"']
