{{- $name := include "verbway.name" . }}
{{- $nic := eq .Values.backend "verbs" }}
{{- $filesDir := .Values.filesDir | default (printf "%s/verbway" .Values.kubeletDir) }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "verbway.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "verbway.selector" . | nindent 6 }}
  updateStrategy: {{ merge (dict "type" (include "verbway.updateType" .)) .Values.updateStrategy | toJson }}
  template:
    metadata:
      labels: {{- include "verbway.labels" . | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: router
    spec:
      serviceAccountName: {{ $name }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      # A Service named verbway would otherwise turn into VERBWAY_* settings.
      enableServiceLinks: false
      {{- if include "verbway.hostNetwork" . }}
      hostNetwork: true
      {{- end }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext:
        # Root, for its ownership of the node's directories only.
        runAsUser: 0
        seLinuxOptions: {{ toJson .Values.seLinuxOptions }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        # It has no liveness probe, because a restart would end the connections of `mapped` memory.
        - name: router
          {{- include "verbway.image" . | nindent 10 }}
          args:
            - router
            - --store=kubernetes
            - --host-id=$(NODE_NAME)
            - --advertise=$(POD_IP)
            - --refused-hosts=/etc/verbway/refused/nodes.json
            - --state-dir=/var/lib/verbway
            - --tenant-defaults=/etc/verbway/defaults/tenant.yaml
            - --tenant-creation={{ .Values.tenantCreation }}
            - --network-policy={{ ternary "enforce" "ignore" .Values.networkPolicy.enforce }}
            - --backend={{ .Values.backend }}
            - --peer-port={{ .Values.router.peerPort }}
            - --link-port={{ .Values.router.linkPort }}
            - --lease-seconds={{ .Values.router.leaseSeconds }}
            - --log-level={{ .Values.logLevel }}
            {{- if and $nic .Values.verbs.device }}
            - {{ printf "--device=%s" .Values.verbs.device | quote }}
            {{- end }}
            {{- if and $nic (not (kindIs "invalid" .Values.verbs.gidIndex)) }}
            - --gid-index={{ .Values.verbs.gidIndex }}
            {{- end }}
            {{- range .Values.router.extraArgs }}
            {{- with regexFind "^--(store|host-id|advertise|refused-hosts|state-dir|tenant-defaults|tenant-creation|network-policy|backend|peer-port|link-port|lease-seconds|log-level)(=|$)" (toString .) }}
            {{- fail (printf "router.extraArgs: the chart sets %s itself, and the router refuses a second value" (trimSuffix "=" .)) }}
            {{- end }}
            - {{ quote . }}
            {{- end }}
          env: {{- include "verbway.env" . | nindent 12 }}
          ports:
            - {name: peer, containerPort: {{ .Values.router.peerPort }}}
            - {name: link, containerPort: {{ .Values.router.linkPort }}}
          resources: {{ toJson .Values.router.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            {{- if $nic }}
            # Kubernetes has no narrower way to open the host's device nodes.
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [SYS_NICE]}
            {{- end }}
          volumeMounts:
            - {name: run, mountPath: {{ .Values.runDir | quote }}}
            - {name: state, mountPath: /var/lib/verbway}
            - {name: defaults, mountPath: /etc/verbway/defaults, readOnly: true}
            - {name: refused, mountPath: /etc/verbway/refused, readOnly: true}
        - name: agent
          {{- include "verbway.image" . | nindent 10 }}
          args:
            - agent
            - --node-name=$(NODE_NAME)
            - --files-dir={{ $filesDir }}
            - --resource-name={{ .Values.resource.name }}
            - --count={{ .Values.resource.count }}
            - --device-name={{ .Values.resource.deviceName }}
            - --tenant-map-dir=/etc/verbway/tenants
            - --probes=[$(POD_IP)]:{{ .Values.agent.probePort }}
            - --log-level={{ .Values.logLevel }}
            {{- if .Values.podMonitor.enabled }}
            - --serve-metrics
            {{- end }}
          env: {{- include "verbway.env" . | nindent 12 }}
          ports:
            - {name: http, containerPort: {{ .Values.agent.probePort }}}
          # Ready means: the router and its store answer, kubelet has the devices, and the agent can read pods.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson .Values.agent.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: run, mountPath: {{ .Values.runDir | quote }}}
            - {name: files, mountPath: {{ $filesDir | quote }}}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: tenants, mountPath: /etc/verbway/tenants, readOnly: true}
      volumes:
        - name: run
          hostPath: {path: {{ .Values.runDir | quote }}, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: {{ .Values.stateDir | quote }}, type: DirectoryOrCreate}
        - name: files
          hostPath: {path: {{ $filesDir | quote }}, type: DirectoryOrCreate}
        - name: device-plugins
          hostPath: {path: {{ printf "%s/device-plugins" .Values.kubeletDir | quote }}, type: Directory}
        - name: refused
          configMap: {name: {{ $name }}-refused}
        - name: defaults
          configMap: {name: {{ $name }}-defaults}
        - name: tenants
          configMap: {name: {{ $name }}-tenants}
