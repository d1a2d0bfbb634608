# The agent on every Linux node. Set `image` and PATCHWATCH_URL, then:
#   kubectl apply -f deploy/kubernetes/agent.yaml
#   kubectl -n patchwatch create secret generic patchwatch-agent --from-literal=token=INGEST_TOKEN
apiVersion: v1
kind: Namespace
metadata:
  name: patchwatch
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# GKE runs pods of a system priority class outside kube-system only under a quota for that class.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: patchwatch-agent
  namespace: patchwatch
spec:
  hard:
    pods: "100000"
  scopeSelector:
    matchExpressions:
      - { scopeName: PriorityClass, operator: In, values: [system-node-critical] }
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: patchwatch-agent
  namespace: patchwatch
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: patchwatch-agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: patchwatch-agent
    spec:
      hostNetwork: true
      hostPID: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Among the first to start and the last to stop, and undisturbed by a drain.
      priorityClassName: system-node-critical
      tolerations:
        - operator: Exists
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        - name: agent
          # Built from deploy/docker/Dockerfile, and pushed to a registry of yours.
          image: patchwatch-agent:0.3.0
          args: [--token-file, /run/secrets/patchwatch/token]
          env:
            - name: PATCHWATCH_URL
              value: http://collector.patchwatch.svc:7741
            - name: PATCHWATCH_AGENT_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          securityContext:
            # Server-side latency needs the host's cgroup namespace, which only a privileged container
            # gets. For all the rest, the capabilities BPF, PERFMON, SYSLOG and SYS_PTRACE will do.
            privileged: true
            readOnlyRootFilesystem: true
          resources:
            requests: { cpu: 10m, memory: 16Mi }
            limits: { memory: 128Mi }
          volumeMounts:
            - { name: state, mountPath: /var/lib/patchwatch-agent }
            - { name: token, mountPath: /run/secrets/patchwatch, readOnly: true }
      volumes:
        # The spool must outlive the pod and the reboot.
        - name: state
          hostPath: { path: /var/lib/patchwatch-agent, type: DirectoryOrCreate }
        - name: token
          secret: { secretName: patchwatch-agent }
