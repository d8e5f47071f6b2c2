#!/usr/bin/env bash
# Usage: launch/kubernetes.sh [--print] NAME IMAGE PODS GPUS_PER_POD FLAGS...
# Starts an indexed Job from an image of launch/Dockerfile. Its pods have no
# lasting disk, so give a --workdir and prepared data in a bucket.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
[[ $# -gt 4 && "$1" =~ ^[a-z][a-z0-9-]*$ && "$2" =~ ^[[:alnum:]_./:@-]+$ &&
  "$3" =~ ^[1-9][0-9]*$ && "$4" =~ ^[0-9]+$ ]] || usage
name="$1" image="$2" pods="$3" gpus="$4"
shift 4

# Kubernetes expands $(NAME) in arguments, unless the $ is doubled.
flags="$("${PYTHON:-python3}" -c 'import json, sys
flags = [flag.replace("$", "$$") for flag in sys.argv[1:]]
print(json.dumps(flags, ensure_ascii=False))' "$@")"

manifest() {
  cat <<YAML
apiVersion: v1
kind: Service
metadata: {name: "$name"}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: "$name"}
---
apiVersion: batch/v1
kind: Job
metadata: {name: "$name"}
spec:
  completionMode: Indexed
  completions: $pods
  parallelism: $pods
  backoffLimit: $((20 * pods))
  podFailurePolicy:
    rules:
      # Status 2 is a mistake in the flags or the data, which no retry mends.
      - {action: FailJob, onExitCodes: {operator: In, values: [2]}}
  template:
    spec:
      subdomain: "$name"
      restartPolicy: Never
      terminationGracePeriodSeconds: 180
      containers:
        - name: vlm-jax
          image: "$image"
          args: $flags
          resources: {limits: {nvidia.com/gpu: $gpus}}
          env:
            - {name: VLM_JAX_COORDINATOR, value: "$name-0.$name:8476"}
            - {name: VLM_JAX_PROCESSES, value: "$pods"}
            - name: VLM_JAX_PROCESS
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
YAML
}

if $printing; then manifest; else manifest | kubectl apply --filename=-; fi
