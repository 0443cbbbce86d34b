# Warmfront in one pod with vLLM, which only it can reach. Needs Kubernetes 1.30 or newer.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: warmfront
spec:
  # By default the new pod starts first, and waits for a second GPU. If you have one, remove this to avoid the gap.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app: warmfront}
  template:
    metadata:
      labels: {app: warmfront}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8400"
    spec:
      # A Service named vllm would otherwise set VLLM_PORT=tcp://..., which stops the engine's start.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        fsGroup: 10001 # lets Warmfront write to its volume
      # preStop, one second of lame duck, timeouts.drain (60), and time for the engine to stop.
      terminationGracePeriodSeconds: 90
      # The engine is the one declared as a sidecar, so that it starts before Warmfront and stops after it has drained.
      initContainers:
        - name: vllm
          restartPolicy: Always
          image: vllm/vllm-openai:v0.32.0
          args: [HuggingFaceTB/SmolLM2-360M-Instruct, --host, 127.0.0.1, --port, "8000", --enable-prompt-tokens-details]
          resources:
            limits: {nvidia.com/gpu: 1}
          # The kubelet's own HTTP probe cannot reach a loopback port.
          startupProbe:
            exec: &health
              command: [python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
            timeoutSeconds: 5
            failureThreshold: 90
          readinessProbe:
            exec: *health
            timeoutSeconds: 5
          volumeMounts:
            - {name: shared-memory, mountPath: /dev/shm}
      containers:
        - name: warmfront
          image: warmfront:0.1.0 # built from the Dockerfile, and pushed to a registry of yours
          env:
            - {name: WARMFRONT_UPSTREAM, value: "http://127.0.0.1:8000"}
            # The Service's names that end in .svc or .local need no entry. An Ingress's does.
            # - {name: WARMFRONT_ALLOWED_HOSTS, value: llm.example.com}
            - name: WARMFRONT_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: warmfront, key: admin-token, optional: true}
            - name: WARMFRONT_REDIS
              valueFrom:
                secretKeyRef: {name: warmfront, key: redis-url, optional: true}
          ports:
            - {name: http, containerPort: 8400}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 15
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: 5} # until every node has stopped sending new connections here
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 3Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            - {name: tokenizers, mountPath: /home/warmfront/.cache}
            - {name: state, mountPath: /var/lib/warmfront}
      volumes:
        - {name: scratch, emptyDir: {}}
        - {name: tokenizers, emptyDir: {}}
        # For one pod. With several, give them a Redis, and make this an emptyDir.
        - {name: state, persistentVolumeClaim: {claimName: warmfront-state}}
        - {name: shared-memory, emptyDir: {medium: Memory, sizeLimit: 2Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: warmfront
spec:
  selector: {app: warmfront}
  ports:
    - {name: http, port: 8400, targetPort: http}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: warmfront-state
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
