{{- $metricsPort := include "memkiller.metricsPort" . -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "memkiller.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "memkiller.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    # The old agent goes only once the new one has started, so an upgrade that fails leaves each node its guard.
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  template:
    metadata:
      labels:
        {{- merge (include "memkiller.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
      {{- if $metricsPort }}
      {{- $annotations = merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" $metricsPort) }}
      {{- end }}
      # There is no checksum of the policy, because the agent loads a change without a restart.
      annotations:
        {{- toYaml $annotations | nindent 8 }}
    spec:
      serviceAccountName: {{ include "memkiller.name" . }}
      # The agent finds, measures and signals workers by their pids on the node.
      hostPID: true
      # An agent that is removed for good finishes its drains first.
      terminationGracePeriodSeconds: 120
      enableServiceLinks: false
      priorityClassName: {{ .Values.priorityClassName | default (include "memkiller.clusterName" .) | quote }}
      {{- range $key := list "tolerations" "nodeSelector" "affinity" "imagePullSecrets" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: memkiller
          image: {{ printf "%s:%s" .Values.image.repository .Values.image.tag | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run, --reload-on-change, --take-over, "--health-listen=:9472"]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            {{- if .Values.surge.enabled }}
            - name: MEMKILLER_SURGE
              value: "true"
            {{- end }}
          ports:
            - {name: health, containerPort: 9472}
            {{- if $metricsPort }}
            - {name: metrics, containerPort: {{ $metricsPort }}}
            {{- end }}
          # A node that is short of memory is slow, and that is the worst time to restart the agent.
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            # Kubernetes gives added capabilities only to root.
            runAsUser: 0
            privileged: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add:
                # These two load the probe and attach it to tracepoints.
                - BPF
                - PERFMON
                # This signals the workers of any user.
                - KILL
                # This follows a worker's root, working directory and open files in /proc, and reads its jobs from its memory.
                - SYS_PTRACE
                # This opens what belongs to other users, such as their entries in /proc and a Redis socket.
                - DAC_OVERRIDE
                # These two read a worker's files as its own user, so that it cannot make the agent read anyone else's.
                - SETUID
                - SETGID
            # The runtime's profile admits bpf(2) for a container that has BPF.
            seccompProfile: {type: RuntimeDefault}
            # The runtime's AppArmor profile confines signals and /proc to processes under that same profile.
            appArmorProfile: {type: Unconfined}
            # SELinux keeps an ordinary container from other containers' processes and from the node's files.
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
            - {name: container-logs, mountPath: /var/log/containers, readOnly: true}
            - {name: run, mountPath: /run/memkiller}
            - {name: state, mountPath: /var/lib/memkiller}
            # The kubelet updates a whole folder, but never a file that is mounted by subPath.
            - {name: policy, mountPath: /etc/memkiller, readOnly: true}
      volumes:
        # The workers' sizes and limits are here. A container's own view holds only its own cgroup.
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        # A worker's log names its running jobs.
        - name: pod-logs
          hostPath: {path: /var/log/pods, type: Directory}
        # The names of these links tell a container's pod without the API server.
        - name: container-logs
          hostPath: {path: /var/log/containers, type: Directory}
        # The next agent finishes the drains that are recorded here. The names differ from those of the host's package.
        - name: run
          hostPath: {path: /run/memkiller-kubernetes, type: DirectoryOrCreate}
        # The history and the last good policy outlive the pod.
        - name: state
          hostPath: {path: /var/lib/memkiller-kubernetes, type: DirectoryOrCreate}
        - name: policy
          configMap: {name: {{ include "memkiller.name" . }}}
